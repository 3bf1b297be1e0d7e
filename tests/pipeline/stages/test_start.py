"""Tests how a stage's process sets up the garbage collector."""

import subprocess
import sys

from robustlens.experiments.catalogue import Catalogue
from robustlens.settings.loading import load_settings

PROBE = """
import gc, runpy
from robustlens.pipeline.stages import job
job.run = lambda *_: print(gc.isenabled(), gc.get_freeze_count() > 0)
runpy.run_module("robustlens.pipeline.stages")
"""


def test_a_stage_collects_its_own_garbage_though_not_that_of_its_imports():
    """Without the collector, a long training would keep every tensor that is in a cycle."""
    spec = Catalogue(load_settings({"scale": "demo"})).layout("table2")
    printed = subprocess.check_output(
        [sys.executable, "-c", PROBE], input=spec.to_json(), text=True
    )
    assert printed == "True True\n"

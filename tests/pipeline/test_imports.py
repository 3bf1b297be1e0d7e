"""Tests that planning, comparing and drawing do not import torch."""

import subprocess
import sys

SCRIPT = """
import sys

import robustlens.cli
import robustlens.pipeline.wiring
from robustlens.experiments.catalogue import Catalogue
from robustlens.pipeline.planning.costs import cost_of
from robustlens.pipeline.staleness.revisions import code_key
from robustlens.pipeline.stages import compare_layers, plot_figure, write_report, write_table
from robustlens.settings.loading import load_settings
from robustlens.specs import Evaluation, with_upstream

for result in with_upstream(Catalogue(load_settings({"scale": "paper"})).report, set()):
    cost_of(result)
    if isinstance(result, Evaluation):
        code_key(result)
sys.exit("torch" in sys.modules)
"""


def test_planning_comparing_and_drawing_never_import_torch():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)

"""Times how long `snakemake all` takes to find that none of the demo scale's jobs is stale.

python tests/benchmarks/no_op.py FOLDER
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from robustlens import snakefile
from robustlens.experiments.catalogue import Catalogue
from robustlens.experiments.layouts import Layout
from robustlens.pipeline.stages import job
from robustlens.settings.loading import load_settings
from robustlens.specs import with_upstream

RUNS, LONGEST = 5, 4  # seconds
FEW_STEPS = {"evaluation": {"steps": 3, "step_size": None}}
# Only the results' records are read, so fewer images and steps shorten the build and nothing else.
BRIEF = {
    "scale": "demo",
    "threats": dict.fromkeys(("linf", "l2"), FEW_STEPS)
    | {name: {"evaluation": {"steps": 3}} for name in ("jpeg", "gabor", "snow")},
    "large_images": {"linf": FEW_STEPS},
    "datasets": {"digits": 64},
    "training": {"validation_images": 8},
    "evaluation": {"test_images": 32, "train_images": 8, "apgd_steps": 2},
    "similarity": {
        "batch_size": 16,
        "subspace_images": 32,
        "dynamics_images": 16,
        "dynamics_batch_size": 16,
    },
    "bottleneck": {
        "steps": 10,
        "images": 24,
        "attack_images": 8,
        "inversion_steps": 2,
        "training": {"epochs": 2, "validation_images": 8},
        "attacks": {"pgd_steps": 2, "auto_steps": 2, "square_queries": 4, "cw_steps": 2},
    },
}


def results(config):
    catalogue, seen = Catalogue(load_settings(config)), set()
    return [
        result
        for name in catalogue.entries
        for result in with_upstream(catalogue.layout(name), seen)
    ]


def build(result):
    """Build a result in this process, since hundreds of jobs would each wait seconds for torch."""
    if not result.path.exists():
        for need in result.needs:
            build(need)
        job.run(result)


def snakemake(*words):
    command = [sys.executable, "-m", "snakemake", *words, "-s", snakefile(), "-c2"]
    run = subprocess.run([*command, "--configfile=brief.json"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-2000:]
    return run.stdout + run.stderr


def seconds_to_do_nothing():
    started = time.perf_counter()
    assert "Nothing to be done" in snakemake("all")
    return time.perf_counter() - started


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    Path("brief.json").write_text(json.dumps(BRIEF))
    everything = results(BRIEF)
    print(f"{len(everything)} results; the demo scale has {len(results({'scale': 'demo'}))}")
    measurements = [result for result in everything if not isinstance(result, Layout)]
    for result in measurements:
        build(result)
    # This gives Snakemake its own record of each job to read, as after a real build.
    snakemake(*(result.path for result in measurements), "--touch", "--forceall")
    snakemake("all")
    median = statistics.median(seconds_to_do_nothing() for _ in range(RUNS))
    print(f"{median:.2f} s ({'meets' if median < LONGEST else 'MISSES'} {LONGEST} s)")

"""The shipped profile on a real Slurm: `make slurm-test` starts one and runs this inside it."""

import os
import re
import subprocess
import time

import pandas as pd
import pytest
from checkout import Checkout

pytestmark = pytest.mark.slurm

FIGURE = "results/figures/robust.pdf"
OWN = "own={figures: {robust: {dataset: digits, images: 48, panels: {rows: linf}}}}"
EPOCHS = 40  # long enough to be cancelled midway


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def jobs():
    """Oldest first, each as Slurm's own fields."""
    lines = slurm("scontrol", "show", "job", "--oneliner", "--details").splitlines()
    found = (dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines)
    return sorted(filter(None, found), key=lambda job: int(job["JobId"]))


def test_a_figure_is_built_although_a_training_is_cancelled(tmp_path):
    accounting = os.environ["ROBUSTLENS_TEST_CLUSTER"] == "accounting"
    checkout = Checkout(tmp_path)
    cluster = (
        f"cluster={{partition: cpu, gpu_partition: gpu, cores: 1{', account: lab' * accounting}}}"
    )
    workflow = checkout.start(
        *(FIGURE, "--profile", "workflow/profiles/slurm"),
        *("--slurm-init-seconds-before-status-checks=2", "--seconds-between-status-checks=2"),
        *("--config", cluster, OWN, f"training={{epochs: {EPOCHS}}}"),
    )
    deadline = time.monotonic() + 900
    try:
        while not (begun := next(tmp_path.glob("results/models/*/*/linf-*/epochs/003.*"), None)):
            assert workflow.poll() is None, checkout.output()
            assert time.monotonic() < deadline, checkout.output()
            time.sleep(0.1)
        model = begun.parents[1]
        (victim,) = (job for job in jobs() if model.name in job["Comment"])
        slurm("scancel", victim["JobId"])
        assert workflow.wait(deadline - time.monotonic()) == 0, checkout.output()
    finally:
        workflow.kill()

    assert pd.read_csv(tmp_path / "results/figures/robust.csv")["value"].between(-0.3, 1.001).all()
    assert pd.read_csv(model / "metrics.csv")["epoch"].tolist() == list(range(1, EPOCHS + 1))
    (log,) = tmp_path.glob(f"results/logs/train_model/*/*/{model.name}.log")
    assert 2 <= int(re.search(r"resuming after epoch (\d+)", log.read_text())[1]) < EPOCHS

    submitted = jobs()
    first, second = (job for job in submitted if model.name in job["Comment"])
    assert (first["JobState"], second["JobState"]) == ("CANCELLED", "COMPLETED")
    assert second["TimeLimit"] > first["TimeLimit"]
    assert int(second["MinMemoryNode"][:-1]) > int(first["MinMemoryNode"][:-1])
    placed = {
        (
            re.match(r"rule_(\w+?)_wildcards", job["Comment"])[1],
            job["Partition"],
            "TresPerJob" in job,
        )
        for job in submitted
    }
    assert placed == {
        ("prepare_dataset", "cpu", False),
        ("train_model", "gpu", True),
        ("extract_activations", "gpu", True),
        ("compare_layers", "cpu", False),
    }
    if accounting:
        assert set(slurm("sacct", "--noheader", "--format=account").split()) == {"lab"}

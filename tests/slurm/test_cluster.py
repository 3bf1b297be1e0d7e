"""Tests the shipped profile on a real Slurm cluster, which `make slurm-test` starts."""

import os
import re
import shutil
import subprocess
import time

import pandas as pd
import pytest
from checkout import Checkout

from robustlens.storage import read_metadata

pytestmark = pytest.mark.slurm

FIGURE = "results/figures/robust.pdf"
OWN = "own={figures: {robust: {dataset: digits, images: 48, panels: {rows: linf}}}}"
EPOCHS = 40  # long enough to be stopped midway


def slurm(*command):
    command = shutil.which(command[0], path=os.defpath), *command[1:]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def jobs():
    """Return Slurm's jobs, oldest first, each as a dict of the fields that scontrol shows."""
    lines = slurm("scontrol", "show", "job", "--oneliner", "--details").splitlines()
    records = (dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines)
    return sorted(filter(None, records), key=lambda job: int(job["JobId"]))


def sabotage(tool, script, folder, monkeypatch):
    """Make Snakemake run `script` in place of `tool`. In the script, $real is the real tool."""
    (folder := folder / "bin").mkdir(exist_ok=True)
    (folder / tool).write_text(f"#!/bin/bash\nreal={shutil.which(tool)}\n{script}\n")
    (folder / tool).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def test_a_figure_is_built_although_a_training_is_stopped(tmp_path, monkeypatch):
    """On a cluster with accounting, the job is cancelled, and only sacct remembers it.

    Without accounting, the job is pre-empted and not requeued, while the controller often fails to
    answer.
    """
    accounting = os.environ["ROBUSTLENS_TEST_CLUSTER"] == "accounting"
    checkout = Checkout(tmp_path, cold=True)
    if accounting:
        sabotage("squeue", '$real "$@" | grep -v CANCELLED; true', tmp_path, monkeypatch)
    else:
        for tool in ("squeue", "scontrol"):
            flaky = '[[ -e $0.failed ]] && rm $0.failed && exec $real "$@"; touch $0.failed; false'
            sabotage(tool, flaky, tmp_path, monkeypatch)
    cluster = (
        f"cluster={{partition: cpu, gpu_partition: gpu, cores: 1{', account: lab' * accounting}}}"
    )
    workflow = checkout.start(
        *(FIGURE, "--profile", "workflow/profiles/slurm"),
        *("--slurm-jobname-prefix=test", "--seconds-between-status-checks=2"),
        *("--config", cluster, OWN, f"training={{epochs: {EPOCHS}}}"),
    )
    deadline = time.monotonic() + 900
    try:
        while not (begun := next(tmp_path.glob("results/models/*/*/linf-*/epochs/003.*"), None)):
            assert workflow.poll() is None, checkout.output()
            assert time.monotonic() < deadline, checkout.output()
            time.sleep(0.1)
        model = begun.parents[1]
        (victim,) = (job for job in jobs() if model.name in job.get("Comment", ""))
        urgent = "sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true"
        slurm(*(("scancel", victim["JobId"]) if accounting else urgent))
        assert workflow.wait(deadline - time.monotonic()) == 0, checkout.output()
    finally:
        workflow.kill()

    assert pd.read_csv(tmp_path / "results/figures/robust.csv")["value"].between(-0.3, 1.001).all()
    assert pd.read_csv(model / "metrics.csv")["epoch"].tolist() == list(range(1, EPOCHS + 1))
    (log,) = tmp_path.glob(f"results/logs/train_model/*/*/{model.name}.log")
    assert 2 <= int(re.search(r"resuming after epoch (\d+)", log.read_text())[1]) < EPOCHS

    submitted = [job for job in jobs() if "_wildcards" in job.get("Comment", "")]
    first, second = (job for job in submitted if model.name in job["Comment"])
    assert (first["JobState"], second["JobState"]) == (
        "CANCELLED" if accounting else "PREEMPTED",
        "COMPLETED",
    )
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
    assert all(job["JobName"].startswith("test_") for job in submitted)
    if accounting:
        assert set(slurm("sacct", "--noheader", "--format=account").split()) == {"lab"}


def test_one_job_trains_one_model_on_two_gpus(tmp_path):
    """torch cannot use the cluster's GPUs, so the two processes compute on the CPU."""
    if os.environ["ROBUSTLENS_TEST_CLUSTER"] == "plain":
        pytest.skip("once is enough")
    models = "models: {net: {train: {loss: standard, gpus: 2}}}"
    own = f"own={{{models}, figures: {{t: {{kind: table, dataset: digits, models: net}}}}}}"
    cluster = "cluster={partition: cpu, gpu_partition: gpu, cores: 1, account: lab}"
    checkout, before = Checkout(tmp_path, cold=True), len(jobs())
    planned = checkout.attempt("results/tables/t.csv", "--dry-run", "--config", own).stdout
    receipt = re.search(r"results/models/\S+/receipt.json", planned)[0]
    options = "--profile", "workflow/profiles/slurm", "--seconds-between-status-checks=2"
    checkout.run(receipt, *options, "--config", own, cluster)
    (job,) = (job for job in jobs()[before:] if "train_model" in job["Comment"])
    assert (job["TresPerJob"][-5:], job["NumNodes"], job["NumCPUs"]) == ("gpu:2", "1", "2")
    weights = (tmp_path / receipt).with_name("weights.safetensors")
    assert read_metadata(weights)["processes"] == "2"


def test_doctor_examines_a_gpu_node_in_one_job(tmp_path):
    """The cluster's GPUs are only files that torch cannot use, so `doctor` must report a fault."""
    if os.environ["ROBUSTLENS_TEST_CLUSTER"] == "accounting":
        pytest.skip("once is enough")
    before, options = len(jobs()), ("--profile", "slurm", "--seconds-between-status-checks=2")
    output = Checkout(tmp_path, cold=True).robustlens(
        "doctor", *options, "--config", "cluster={gpu_partition: gpu, cores: 1}"
    )
    (job,) = jobs()[before:]
    assert (job["Partition"], job["JobState"], "TresPerJob" in job) == ("gpu", "COMPLETED", True), (
        output
    )
    assert re.search(r"FAILED +The GPU cannot run here.*\n.*\nThe device is not fit", output), (
        output
    )

"""Tests the job monitor on made-up answers from Slurm; tests/slurm uses a real cluster."""

import asyncio
import inspect
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from robustlens import RobustlensError
from robustlens.pipeline import slurm
from snakemake_executor_plugin_robustlens import Executor


def watching(monkeypatch, *answers):
    """Return the final state of job 7 at each poll, or None while the job has not ended.

    Each answer is a pair of outputs, from squeue and from sacct. An output of None means that the
    tool failed.
    """
    monitor, states = slurm.JobMonitor("run"), []
    for answer in answers:
        outputs = dict(zip(("squeue", "sacct"), answer, strict=True))
        monkeypatch.setattr(slurm, "_output_of", lambda tool, *_, outputs=outputs: outputs[tool])
        states.append(monitor.ended(["7"]).get("7"))
    return states


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([("7|PENDING\n", None), ("7|COMPLETED\n", None)], [None, "COMPLETED"]),
        ([("7|PREEMPTED", None)] * 2, [None, "PREEMPTED"]),
        ([("7|PREEMPTED", None), ("7|PENDING", None), ("7|PREEMPTED", None)], [None] * 3),
        ([("", "7|CANCELLED by 1000")], ["CANCELLED"]),
        ([("", None)] * 2, [None, "FORGOTTEN"]),
        ([("", "7|RUNNING")] * 2, [None, "FORGOTTEN"]),
        ([(None, None)] * 3 + [("7|TIMEOUT", None)], [None] * 3 + ["TIMEOUT"]),
        ([(None, "7|OUT_OF_MEMORY")], ["OUT_OF_MEMORY"]),
        ([("CLUSTER: a\n7|REQUEUE_HOLD", None)], ["REQUEUE_HOLD"]),
    ],
)
def test_a_job_ends_once_it_will_not_run_again(monkeypatch, answers, expected):
    assert watching(monkeypatch, *answers) == expected


def test_a_lasting_silence_ends_the_run_with_its_cause(monkeypatch):
    monkeypatch.setattr(slurm, "LONGEST_SILENCE", -1)
    with pytest.raises(RobustlensError, match="squeue has not answered"):
        watching(monkeypatch, (None, None))


@pytest.fixture
def commands(monkeypatch):
    """Imitate Slurm for a job in a hidden partition of cluster `far`, and list the calls."""
    called = []

    def answer(*words):
        called.append(words)
        is_shown = "--clusters=all" in words and (words[0] == "sacct" or "--all" in words)
        return "node7\n" if "--format=NodeList" in words else "7|RUNNING" * is_shown

    monkeypatch.setattr(slurm, "_output_of", answer)
    return called


@pytest.mark.usefixtures("commands")
def test_a_job_in_a_hidden_partition_of_another_cluster_is_still_running():
    monitor = slurm.JobMonitor("run")
    assert [monitor.ended(["7"], on_all_clusters=True) for _ in range(3)] == [{}] * 3


@pytest.mark.parametrize("resource", ["cluster", "clusters", "slurm_cluster"])
def test_a_failed_nodes_job_is_cancelled_on_its_cluster_and_the_node_is_excluded(
    resource, commands
):
    job = SimpleNamespace(external_jobid=7, aux={"slurm_logfile": Path("log")})
    job.job = SimpleNamespace(resources={resource: "far"})
    monitor = SimpleNamespace(
        ended=lambda _, is_elsewhere: {"7": "NODE_FAIL"} if is_elsewhere else {}
    )
    executor = SimpleNamespace(_monitor=monitor, _failed_nodes=set(), report_job_error=Mock())

    async def running():
        return [job async for job in Executor.check_active_jobs(executor, [job])]

    assert asyncio.run(running()) == []
    assert ("scancel", "--clusters=far", "7") in commands
    assert executor._failed_nodes == {"node7"}
    assert "self._failed_nodes" in inspect.getsource(Executor.__base__), "The plugin renamed it."

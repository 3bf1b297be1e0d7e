"""The watch over a run's jobs, against what Slurm's tools may say. tests/slurm runs them."""

import pytest

from robustlens import RobustlensError
from robustlens.pipeline import slurm


def watching(monkeypatch, *answers):
    """What the watch says of job 7 at each check. An answer is squeue's and sacct's; None fails."""
    watch, found = slurm.Watch("run"), []
    for answer in answers:
        said = dict(zip(("squeue", "sacct"), answer, strict=True))
        monkeypatch.setattr(slurm, "_output_of", lambda tool, *_, said=said: said[tool])
        found.append(watch.ended(["7"]).get("7"))
    return found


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

"""What has become of a run's Slurm jobs. Every job ends, whatever Slurm says or fails to say."""

import subprocess
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from robustlens.errors import RobustlensError

# In any other state a job will not run again by itself. That includes the held ones.
ALIVE = {
    *("PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "RESIZING"),
    *("SIGNALING", "STAGE_OUT", "REQUEUED", "REQUEUE_FED", "POWER_UP_NODE"),
}
COMPLETED, FORGOTTEN = "COMPLETED", "FORGOTTEN"
# A job passes through these when Slurm requeues it, or has only just taken it.
PASSING = {"PREEMPTED", "NODE_FAIL", FORGOTTEN}
LONGEST_SILENCE = 30 * 60  # seconds, which a controller's restart stays well within
ANSWERS_WITHIN = 60  # seconds


@dataclass
class JobMonitor:
    """The jobs of one run share their `name`."""

    name: str
    _doubted: set[str] = field(default_factory=set)
    _silent_since: float | None = None

    def ended(self, jobs: Collection[str], on_all_clusters: bool = False) -> dict[str, str]:
        """The last state of each of `jobs` that has ended. One that no tool knows is FORGOTTEN."""
        where = ["--clusters=all"] * on_all_clusters
        # Without --all, squeue leaves out the jobs of hidden partitions.
        options = "--format=%i|%T", "--states=all", "--array", "--all"
        queued = _states("squeue", *options, *where, *self._own)
        recorded: dict[str, str] | None = None
        if queued is None or not queued.keys() >= {*jobs}:
            since = "--starttime=now-30days", "--endtime=now"
            recorded = _states(
                "sacct", "-X", "--parsable2", "--format=JobID,State", *since, *where, *self._own
            )
        self._note_silence(queued is None)
        states = {job: _state_of(job, queued, recorded or {}) for job in jobs}
        passing = {job for job, state in states.items() if state in PASSING}
        waited_for = passing - self._doubted
        # Silence clears no doubt, or a controller that answers every other time would end no job.
        self._doubted = passing | self._doubted if queued is None else passing
        return {
            job: one for job, one in states.items() if one not in ALIVE and job not in waited_for
        }

    @property
    def _own(self) -> tuple[str, ...]:
        return "--noheader", "--name", self.name

    def _note_silence(self, is_silent: bool) -> None:
        self._silent_since = (self._silent_since or time.monotonic()) if is_silent else None
        if self._silent_since and time.monotonic() - self._silent_since > LONGEST_SILENCE:
            raise RobustlensError(
                f"squeue has not answered for {LONGEST_SILENCE // 60} minutes. Jobs that are "
                "running go on. Once Slurm is back, repeat the command."
            )


def cancel(job: str, cluster: str | None) -> None:
    """So that Slurm does not revive a job that is being submitted anew."""
    _output_of("scancel", *[f"--clusters={cluster}"] * bool(cluster), job)


def nodes_of(job: str, cluster: str | None) -> set[str]:
    where = [f"--clusters={cluster}"] * bool(cluster)
    options = "-X", "--noheader", "--parsable2", "--format=NodeList"
    return set((_output_of("sacct", "--jobs", job, *options, *where) or "").split()) - {
        "None",
        "assigned",
    }


def _state_of(job: str, queued: dict[str, str] | None, recorded: dict[str, str]) -> str:
    if queued is None:  # With no word from the controller, only a recorded end counts.
        return recorded.get(job, "RUNNING")
    # Accounting can say for ever that a job is running which the controller has long forgotten.
    return queued.get(job) or (
        FORGOTTEN if recorded.get(job, "RUNNING") in ALIVE else recorded[job]
    )


def _states(*command: str) -> dict[str, str] | None:
    """sacct says "CANCELLED by 1000", of which the first word is the state."""
    if (output := _output_of(*command)) is None:
        return None
    rows = (line.replace("|", " ").split() for line in output.splitlines() if "|" in line)
    return {job: state for job, state, *_ in (row for row in rows if row[1:])}


def _output_of(*command: str) -> str | None:
    try:
        return subprocess.check_output(
            command, text=True, stderr=subprocess.DEVNULL, timeout=ANSWERS_WITHIN
        )
    except (OSError, subprocess.SubprocessError):
        return None

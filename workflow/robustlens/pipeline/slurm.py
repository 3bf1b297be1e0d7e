"""Finds out what has become of a run's Slurm jobs.

Every job is reported as ended sooner or later, whatever Slurm says or fails to say.
"""

import subprocess
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from robustlens.errors import RobustlensError

# A job in any other state, including the held states, will not run again by itself.
ALIVE = {
    *("PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "SUSPENDED", "STOPPED", "RESIZING"),
    *("SIGNALING", "STAGE_OUT", "REQUEUED", "REQUEUE_FED", "POWER_UP_NODE"),
}
COMPLETED, FORGOTTEN = "COMPLETED", "FORGOTTEN"
# A job is briefly in one of these states when Slurm requeues it, or has only just accepted it.
TRANSIENT = {"PREEMPTED", "NODE_FAIL", FORGOTTEN}
LONGEST_SILENCE = 30 * 60  # seconds; a restart of Slurm's controller takes far less
COMMAND_TIMEOUT = 60  # seconds that one Slurm command may take


@dataclass
class JobMonitor:
    """Polls Slurm for the jobs of one run, which all have the job name `name`."""

    name: str
    _suspected: set[str] = field(default_factory=set)
    _silent_since: float | None = None

    def ended(self, jobs: Collection[str], on_all_clusters: bool = False) -> dict[str, str]:
        """Return the final state of each of `jobs` that has ended.

        A job that has left squeue, and whose end sacct has not recorded, is FORGOTTEN. A state in
        `TRANSIENT` counts as final only at the second poll that sees it.
        """
        cluster_option = ["--clusters=all"] * on_all_clusters
        # Without --all, squeue leaves out the jobs of hidden partitions.
        options = "--format=%i|%T", "--states=all", "--array", "--all"
        queued = _states("squeue", *options, *cluster_option, *self._shared_options)
        recorded: dict[str, str] | None = None
        if queued is None or not queued.keys() >= {*jobs}:
            period = "--starttime=now-30days", "--endtime=now"
            recorded = _states(
                "sacct",
                "-X",
                "--parsable2",
                "--format=JobID,State",
                *period,
                *cluster_option,
                *self._shared_options,
            )
        self._note_silence(queued is None)
        states = {job: _state_of(job, queued, recorded or {}) for job in jobs}
        transient = {job for job, state in states.items() if state in TRANSIENT}
        unconfirmed = transient - self._suspected
        # If squeue fails, keep the jobs that are already suspected of having ended. Otherwise no
        # job would ever end under a controller that answers only every other poll.
        self._suspected = transient | self._suspected if queued is None else transient
        return {
            job: state
            for job, state in states.items()
            if state not in ALIVE and job not in unconfirmed
        }

    @property
    def _shared_options(self) -> tuple[str, ...]:
        return "--noheader", "--name", self.name

    def _note_silence(self, is_silent: bool) -> None:
        """Track how long squeue has been failing, and raise an error once that is too long."""
        self._silent_since = (self._silent_since or time.monotonic()) if is_silent else None
        if self._silent_since and time.monotonic() - self._silent_since > LONGEST_SILENCE:
            raise RobustlensError(
                f"squeue has not answered for {LONGEST_SILENCE // 60} minutes. Jobs that are "
                "running go on. Once Slurm is back, repeat the command."
            )


def cancel(job: str, cluster: str | None) -> None:
    """Cancel a job, so that Slurm does not requeue it while Snakemake submits it again."""
    _output_of("scancel", *[f"--clusters={cluster}"] * bool(cluster), job)


def nodes_of(job: str, cluster: str | None) -> set[str]:
    """Return the nodes that a job ran on, as sacct lists them."""
    cluster_option = [f"--clusters={cluster}"] * bool(cluster)
    options = "-X", "--noheader", "--parsable2", "--format=NodeList"
    return set((_output_of("sacct", "--jobs", job, *options, *cluster_option) or "").split()) - {
        "None",
        "assigned",
    }


def _state_of(job: str, queued: dict[str, str] | None, recorded: dict[str, str]) -> str:
    """Return a job's state from the answers of squeue (None if it failed) and of sacct."""
    if queued is None:  # If squeue failed, a job has ended only if sacct says so.
        return recorded.get(job, "RUNNING")
    # sacct can report a job as running for ever, long after the controller has forgotten it.
    return queued.get(job) or (
        FORGOTTEN if recorded.get(job, "RUNNING") in ALIVE else recorded[job]
    )


def _states(*command: str) -> dict[str, str] | None:
    """Run squeue or sacct, and return the state of each job, or None if the command fails.

    The state is the first word of its column, since sacct prints "CANCELLED by 1000".
    """
    if (output := _output_of(*command)) is None:
        return None
    rows = (line.replace("|", " ").split() for line in output.splitlines() if "|" in line)
    return {job: state for job, state, *_ in (row for row in rows if row[1:])}


def _output_of(*command: str) -> str | None:
    try:
        return subprocess.check_output(
            command, text=True, stderr=subprocess.DEVNULL, timeout=COMMAND_TIMEOUT
        )
    except (OSError, subprocess.SubprocessError):
        return None

"""Releases Snakemake's lock on a folder once the runs that held it have died.

The lock does not say who holds it, so each run writes a record of its host and process beside it.
"""

import atexit
import json
import os
import shutil
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from robustlens.errors import RobustlensError
from robustlens.storage import write_text

LOCKS, RUNS = Path(".snakemake", "locks"), Path(".snakemake", "robustlens-runs")


def register_run() -> None:
    """Record that this process is running a workflow in this folder.

    The record is deleted when the process exits, but stays if the process is killed.
    """
    record = (RUNS / f"{socket.gethostname()}-{os.getpid()}.json").absolute()
    write_text(record, json.dumps([socket.gethostname(), os.getpid(), _start_of(os.getpid())]))
    atexit.register(record.unlink, missing_ok=True)


def release_dead_runs() -> None:
    """Unlock the folder if every recorded run is known to be dead."""
    records = list(RUNS.glob("*.json"))
    if records and all(map(_is_dead, records)):
        shutil.rmtree(LOCKS, ignore_errors=True)
        for record in records:
            record.unlink(missing_ok=True)


def check_unlocked() -> None:
    """Raise an error if a workflow may still be running in this folder."""
    release_dead_runs()
    if any(LOCKS.glob("*")):
        raise RobustlensError(
            "A workflow is running here, and may need these results. Wait for it or, if it was "
            "killed on another host, run `robustlens run all --unlock`."
        )


def forget_runs() -> None:
    """Delete the records of all runs. By passing --unlock, the user vouches that they are dead."""
    shutil.rmtree(RUNS, ignore_errors=True)


def _is_dead(record: Path) -> bool:
    """Return whether the recorded process has ended. That can be known only on its own host."""
    try:
        host, pid, recorded_start = json.loads(record.read_bytes())
    except (OSError, ValueError):
        return False
    current_start = _start_of(pid)  # Another process may have reused the pid.
    return bool(
        host == socket.gethostname()
        and (current_start is None or abs(current_start - recorded_start) > 2)
    )


def _start_of(pid: int) -> float | None:
    """Return when a process started, in seconds since boot, or None if it has ended.

    Unlike the time of day, this number is not moved by a change of the clock.
    """
    with suppress(psutil.NoSuchProcess):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return process.create_time() - psutil.boot_time()
    return None

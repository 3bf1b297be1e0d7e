"""Snakemake's lock on a folder says nothing of who holds it, so each run signs in beside it."""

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


def sign_in() -> None:
    """Until this process ends. If it is killed, the record stays."""
    record = (RUNS / f"{socket.gethostname()}-{os.getpid()}.json").absolute()
    write_text(record, json.dumps([socket.gethostname(), os.getpid(), _start_of(os.getpid())]))
    atexit.register(record.unlink, missing_ok=True)


def release_dead_runs() -> None:
    """Unlock the folder if every run that has signed in is known to be dead."""
    records = list(RUNS.glob("*.json"))
    if records and all(map(_is_dead, records)):
        shutil.rmtree(LOCKS, ignore_errors=True)
        for record in records:
            record.unlink(missing_ok=True)


def check_unlocked() -> None:
    release_dead_runs()
    if any(LOCKS.glob("*")):
        raise RobustlensError(
            "A workflow is running here, and may need these results. Wait for it or, if it was "
            "killed on another host, run `robustlens run all --unlock`."
        )


def forget_runs() -> None:
    """With --unlock, the user vouches that they are all dead."""
    shutil.rmtree(RUNS, ignore_errors=True)


def _is_dead(record: Path) -> bool:
    try:
        host, pid, started = json.loads(record.read_bytes())
    except (OSError, ValueError):
        return False
    now = _start_of(pid)  # Another process may have been given its number since.
    return bool(host == socket.gethostname() and (now is None or abs(now - started) > 2))


def _start_of(pid: int) -> float | None:
    """Seconds from the host's start to the process's, which no change of the clock moves."""
    with suppress(psutil.NoSuchProcess):
        if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
            return process.create_time() - psutil.boot_time()
    return None

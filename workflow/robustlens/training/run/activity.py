"""Lets one job at a time train in a model's folder, and shows others that the job is alive."""

import fcntl
import json
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from robustlens.errors import RobustlensError
from robustlens.runtime.progress import Progress, logger
from robustlens.storage import write_text

HEARTBEAT = "running.json"
BEAT_SECONDS = 5
SILENCE_SECONDS = 90  # a network file system may show a file a minute late


@dataclass(frozen=True)
class Heartbeat:
    """A `Heartbeat` is the record that a running training rewrites every few seconds."""

    time: float
    host: str
    pid: int
    epochs: int
    seconds_left: float | None


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Lock `folder`, first waiting for any other job that is training in it.

    A cluster job can outlive a killed Snakemake, and the next Snakemake then submits it again.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            logger.info("Waiting for another job that is training in %s.", folder)
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError:
            pass  # this file system has no locks; each file is still written whole
        yield


@contextmanager
def heartbeat(folder: Path, progress: Progress, epochs: int) -> Iterator[None]:
    """Within this context, keep writing a `Heartbeat` to `folder` from a background thread."""
    stop = threading.Event()

    def beat() -> None:
        while not stop.is_set():
            host, left = socket.gethostname(), progress.seconds_left
            facts = asdict(Heartbeat(time.time(), host, os.getpid(), epochs, left))
            with suppress(RobustlensError, OSError):  # the next save will report the error
                write_text(folder / HEARTBEAT, json.dumps(facts))
            stop.wait(BEAT_SECONDS)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        (folder / HEARTBEAT).unlink(missing_ok=True)


def running_job(folder: Path) -> Heartbeat | None:
    """Return the last heartbeat if a job is training in `folder`, and otherwise None."""
    try:
        beat = Heartbeat(**json.loads((folder / HEARTBEAT).read_bytes()))
        if beat.host == socket.gethostname():
            with suppress(PermissionError):
                os.kill(beat.pid, 0)  # signal 0 only asks whether the process exists
    except (FileNotFoundError, ProcessLookupError):
        return None
    return beat if time.time() - beat.time < SILENCE_SECONDS else None

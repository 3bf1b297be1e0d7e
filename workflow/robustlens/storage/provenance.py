"""Describes how a result was made: its job's lineage, software, hardware and duration."""

import json
import platform
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path

LIBRARIES = ("torch", "torchvision", "numpy", "h5py", "scikit-learn")

_job: ContextVar[tuple[str, float] | None] = ContextVar("job", default=None)
_notes: ContextVar[tuple[Callable[[], dict[str, str]], ...]] = ContextVar("notes", default=())


@contextmanager
def recording(lineage: str) -> Iterator[None]:
    """Stamp each file written within the block with `lineage` and the time since the block began.

    pipeline/staleness/freshness.py explains the lineage.
    """
    token = _job.set((lineage, time.monotonic()))
    try:
        yield
    finally:
        _job.reset(token)


@contextmanager
def noting(facts: Callable[[], dict[str, str]]) -> Iterator[None]:
    """Also stamp each file written within the block with what `facts` returns at that time."""
    token = _notes.set((*_notes.get(), facts))
    try:
        yield
    finally:
        _notes.reset(token)


def provenance() -> dict[str, str]:
    """Return the facts to store with a file: versions, hardware, time and the job's lineage."""
    facts = {
        "versions": _versions(),
        "hardware": hardware(),
        "written": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    if job := _job.get():
        lineage, started = job
        facts |= {"lineage": lineage, "seconds": f"{time.monotonic() - started:.2f}"}
    return facts | {key: value for note in _notes.get() for key, value in note().items()}


def hardware() -> str:
    """Return the name of the processor and, if this process has used a GPU, of that GPU."""
    torch = sys.modules.get("torch")
    on_gpu = torch is not None and torch.cuda.is_initialized()
    return f"{torch.cuda.get_device_name()}, {_processor()}" if torch and on_gpu else _processor()


@cache
def _versions() -> str:
    versions = {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
    return json.dumps(versions)


@cache
def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())

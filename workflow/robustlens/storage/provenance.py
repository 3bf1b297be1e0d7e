"""How a result came to be: the running job's lineage, software, hardware and duration."""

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
    """Files written inside carry `lineage` (see freshness.py) and the time since this began."""
    token = _job.set((lineage, time.monotonic()))
    try:
        yield
    finally:
        _job.reset(token)


@contextmanager
def noting(facts: Callable[[], dict[str, str]]) -> Iterator[None]:
    """Files written inside also carry whatever `facts` gives at that time."""
    token = _notes.set((*_notes.get(), facts))
    try:
        yield
    finally:
        _notes.reset(token)


def provenance() -> dict[str, str]:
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
    """The processor and, if this process has used one, the GPU."""
    torch = sys.modules.get("torch")
    on_gpu = torch is not None and torch.cuda.is_initialized()
    return f"{torch.cuda.get_device_name()}, {_processor()}" if torch and on_gpu else _processor()


@cache
def _versions() -> str:
    found = {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
    return json.dumps(found)


@cache
def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())

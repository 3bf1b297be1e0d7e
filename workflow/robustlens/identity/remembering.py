"""Caches the hashes of large inputs on disk, for as long as none of their files changes."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

REMEMBERED = Path(".snakemake", "robustlens-hashes")
# In nanoseconds. Some file systems give the same timestamp to two writes that are this close.
COARSEST_CLOCK = 2 * 10**9


def remembered(
    files: Sequence[Path], question: str, compute: Callable[[], str], folder: Path = REMEMBERED
) -> str:
    """Return the hash that `compute` gives, and call it only if `files` or `question` are new.

    `question` tells apart different hashes of the same files. A file is identified by its path,
    size, mtime and ctime, and no program can set a ctime back. Nothing is cached unless the parent
    of `folder` exists.
    """
    if not (files and folder.parent.is_dir()):
        return compute()
    started, (key, newest) = time.time_ns(), _state_of(files, question)
    # The hash is part of an empty file's name, so it is never half written.
    for cache_file in folder.glob(f"{key}.*"):
        return cache_file.suffix[1:]
    digest = compute()
    if newest < started - COARSEST_CLOCK and _state_of(files, question)[0] == key:
        with suppress(OSError):
            folder.mkdir(exist_ok=True)
            (folder / f"{key}.{digest}").touch()
    return digest


def _state_of(files: Sequence[Path], question: str) -> tuple[str, int]:
    """Return a hash of the question and the files' sizes and timestamps, and the latest ctime."""
    state, newest = hashlib.sha256(question.encode()), 0
    for file in files:
        status = file.stat()
        state.update(repr((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
        newest = max(newest, status.st_ctime_ns)
    return state.hexdigest()[:32], newest

"""Hashes of large inputs, remembered for as long as none of their files changes."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

REMEMBERED = Path(".snakemake", "robustlens-hashes")
COARSEST_CLOCK = 2 * 10**9  # nanoseconds; some file systems date two such writes alike


def remembered(
    files: Sequence[Path], question: str, compute: Callable[[], str], folder: Path = REMEMBERED
) -> str:
    """Return the hash that `compute` gives, and call it only if `files` or `question` are new.

    A file is known by its size and its two dates. No program can set back the date of its last
    change of status. Nothing is remembered unless the parent of `folder` exists.
    """
    if not (files and folder.parent.is_dir()):
        return compute()
    started, (key, newest) = time.time_ns(), _state_of(files, question)
    # The answer is part of an empty file's name, so it is never half written.
    for note in folder.glob(f"{key}.*"):
        return note.suffix[1:]
    answer = compute()
    if newest < started - COARSEST_CLOCK and _state_of(files, question)[0] == key:
        with suppress(OSError):
            folder.mkdir(exist_ok=True)
            (folder / f"{key}.{answer}").touch()
    return answer


def _state_of(files: Sequence[Path], question: str) -> tuple[str, int]:
    """A hash of the question and of the files' sizes and dates, and the latest of those dates."""
    state, newest = hashlib.sha256(question.encode()), 0
    for file in files:
        status = file.stat()
        state.update(repr((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
        newest = max(newest, status.st_ctime_ns)
    return state.hexdigest()[:32], newest

"""Writes a file whole or not at all, and reports a full disk in plain words."""

import errno
import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from robustlens.errors import RobustlensError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def reporting_a_full_disk(path: Path) -> Iterator[None]:
    """Turn a lack of disk space within the block into an error that names `path` and a remedy."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        # After a failed write HDF5 fails to close the file too, with an error that has no errno.
        cause: BaseException | None = error
        while cause and getattr(cause, "errno", None) not in NO_ROOM:
            cause = cause.__context__
        if not (isinstance(cause, OSError) and (number := cause.errno)):
            raise
        raise RobustlensError(
            f"Cannot write {path}: {os.strerror(number)}. Free some space (`robustlens clean` "
            "lists unused measurements) and run again. Finished work is kept."
        ) from error


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, whose file is renamed to `path` only if the block finishes.

    Each writer gets a scratch path of its own. An earlier writer's scratch file is removed, since
    that writer was killed or is superseded.
    """
    scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        with reporting_a_full_disk(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            for earlier in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
                earlier.unlink(missing_ok=True)
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 text file whole or not at all."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")

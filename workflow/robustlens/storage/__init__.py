"""How every result reaches the disk: whole or not at all, and stamped with what it is."""

import errno
import glob
import json
import os
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
from safetensors import SafetensorError, safe_open

from robustlens.errors import RobustlensError
from robustlens.storage.provenance import provenance
from robustlens.version import __version__

FORMAT_VERSION = 1

# The files in a model's folder.
WEIGHTS = "weights.safetensors"
METRICS_TABLE = "metrics.csv"
RESUME_STATE = "resume.safetensors"
LOSS_STATE = "loss.safetensors"
RECEIPT = "receipt.json"

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def snapshot_path(folder: Path, epoch: int | None) -> Path:
    """The weights after `epoch` (0 is the untrained network), or the final ones."""
    return folder / WEIGHTS if epoch is None else folder / "epochs" / f"{epoch:03d}.safetensors"


def snapshot_group(epoch: int | None) -> str:
    """Where an evaluation keeps its results for that snapshot."""
    return "final" if epoch is None else f"epochs/{epoch}"


def branch_path(folder: Path, epoch: int) -> Path:
    return folder / "branches" / f"{epoch:03d}.safetensors"


def stamp(spec_json: str) -> dict[str, str]:
    return {
        "format_version": str(FORMAT_VERSION),
        "package_version": __version__,
        "spec": spec_json,
    } | provenance()


def check_format(path: Path, metadata: Mapping[str, Any]) -> None:
    if int(metadata.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise RobustlensError(
            f"{path} was written by robustlens {metadata.get('package_version')}, in a newer "
            "format than this version reads. Upgrade robustlens."
        )


@contextmanager
def reporting_a_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:
        # After a failed write HDF5 fails to close the file too, with an error that has no number.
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
    """A scratch path, which becomes `path` only if the block finishes.

    No two writers share one. An earlier writer's is removed, for it was killed or is superseded.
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
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_receipt(path: Path, spec_json: str, **facts: Any) -> None:
    record = stamp(spec_json) | {"spec": json.loads(spec_json)} | facts
    write_text(path, json.dumps(record, indent=2))


def read_record(path: Path) -> dict[str, Any] | None:
    """A receipt, or a figure's or a table's record. None if it is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


@contextmanager
def create_hdf5(path: Path, spec_json: str) -> Iterator[h5py.File]:
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_file_locking(False, ignore_when_disabled=True)
    # Buffered values are written when an object is collected, and a failure there is not raised.
    access.set_sieve_buf_size(0)
    with atomic(path) as scratch, h5py.File(h5py.h5f.create(bytes(scratch), fapl=access)) as file:
        yield file
        file.attrs.update(stamp(spec_json) | dict(file.attrs))


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    try:
        # Finished files never change, and many cluster file systems have no locks.
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise RobustlensError(
            f"Cannot read {path}: {error}. Delete it and rebuild it alone, which keeps what was "
            f"made from it: `robustlens run {path}`, with your usual options."
        ) from error
    with file:
        check_format(path, file.attrs)
        yield file


@contextmanager
def open_tensors(path: Path, framework: str) -> Iterator[Any]:
    """Opening checks the file's length against its header, so a cut file never passes."""
    sys.audit("open", path, "r", 0)  # safetensors opens it where identity/reads.py cannot see.
    try:
        file = safe_open(path, framework)
    except (OSError, SafetensorError) as error:
        remedy = "It may be cut short, or a web page saved in its place: restore it"
        if path.name == RESUME_STATE:
            remedy = "Restore it, or delete it to start this training over"
        elif path.name == WEIGHTS and path.with_name(METRICS_TABLE).exists():
            remedy = "Restore it, or move its folder away to train anew"
        elif path.name == WEIGHTS and (receipt := path.with_name(RECEIPT)).exists():
            remedy = (
                "Delete its folder and import it again alone, which keeps what was made from it: "
                f"`robustlens run {receipt}`, with your usual options"
            )
        raise RobustlensError(f"Cannot read {path} as safetensors ({error}). {remedy}.") from error
    with file:
        check_format(path, file.metadata() or {})
        yield file


def read_metadata(path: Path) -> dict[str, str]:
    with open_tensors(path, "numpy") as file:
        return file.metadata() or {}


def read_array(path: Path, name: str) -> Any:
    with open_hdf5(path) as file:
        return file[name][:]

"""Creates and opens HDF5 and safetensors files, and checks their format version."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
from safetensors import SafetensorError, safe_open

from robustlens.errors import RobustlensError
from robustlens.storage.model_folder import METRICS_TABLE, RECEIPT, RESUME_STATE, WEIGHTS
from robustlens.storage.records import check_format, stamp
from robustlens.storage.writing import atomic


@contextmanager
def create_hdf5(path: Path, spec_json: str) -> Iterator[h5py.File]:
    """Yield a new HDF5 file, which is stamped and moved to `path` only if the block finishes."""
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_file_locking(False, ignore_when_disabled=True)
    # Turn buffering off: a buffer is written during garbage collection, where a failure is silent.
    access.set_sieve_buf_size(0)
    with atomic(path) as scratch, h5py.File(h5py.h5f.create(bytes(scratch), fapl=access)) as file:
        yield file
        file.attrs.update(stamp(spec_json) | dict(file.attrs))


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open a result's HDF5 file for reading, and refuse a damaged file or a newer format."""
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
    """Open a safetensors file for reading, and refuse a damaged file or a newer format.

    Opening checks the file's length against its header, so a truncated file never passes.
    """
    # safetensors opens the file in native code, so report the read to identity/reads.py by hand.
    sys.audit("open", path, "r", 0)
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
    """Return the metadata in a safetensors file's header."""
    with open_tensors(path, "numpy") as file:
        return file.metadata() or {}


def read_array(path: Path, name: str) -> Any:
    """Return the whole array `name` from an HDF5 file."""
    with open_hdf5(path) as file:
        return file[name][:]

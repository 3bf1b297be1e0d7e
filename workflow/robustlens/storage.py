"""How every result reaches the disk: whole or not at all, and stamped with what it is."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
from safetensors import SafetensorError, safe_open

from robustlens.errors import RobustlensError
from robustlens.version import __version__

FORMAT_VERSION = 1

# The files in a model's folder.
WEIGHTS = "weights.safetensors"
METRICS_TABLE = "metrics.csv"
RESUME_STATE = "resume.safetensors"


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
    }


def check_format(path: Path, metadata: Mapping[str, Any]) -> None:
    if int(metadata.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise RobustlensError(
            f"{path} was written by robustlens {metadata.get('package_version')}, in a newer "
            "format than this version reads. Upgrade robustlens."
        )


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path, which becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_receipt(path: Path, spec_json: str) -> None:
    write_text(path, json.dumps(stamp(spec_json) | {"spec": json.loads(spec_json)}, indent=2))


@contextmanager
def create_hdf5(path: Path, spec_json: str) -> Iterator[h5py.File]:
    with atomic(path) as scratch, h5py.File(scratch, "w") as file:
        file.attrs.update(stamp(spec_json))
        yield file


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    try:
        # Finished files never change, and many cluster file systems have no locks.
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        raise RobustlensError(
            f"Cannot read {path}: {error}. Delete it and run again to rebuild it."
        ) from error
    with file:
        check_format(path, file.attrs)
        yield file


@contextmanager
def open_tensors(path: Path, framework: str) -> Iterator[Any]:
    """Opening checks the file's length against its header, so a cut file never passes."""
    try:
        file = safe_open(path, framework)
    except (OSError, SafetensorError) as error:
        raise RobustlensError(
            f"Cannot read {path} as safetensors ({error}). Check the path, or restore the file."
        ) from error
    with file:
        check_format(path, file.metadata() or {})
        yield file


def read_metadata(path: Path) -> dict[str, str]:
    with open_tensors(path, "numpy") as file:
        return file.metadata() or {}

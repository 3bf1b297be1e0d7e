"""Prepared datasets: pixels and labels in one HDF5 file."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from robustlens.runtime.sampling import choose_images
from robustlens.storage import create_hdf5, open_hdf5

Pixels = NDArray[Any]  # (N, H, W, 3): bytes, or float32 in [0, 1] where 8 bits would not hold them
Split = tuple[Pixels, NDArray[np.int64]]  # pixels and labels


@dataclass(frozen=True)
class Contents:
    train: Split
    test: Split
    classes: tuple[str, ...]
    mirror: bool = True  # whether a mirrored image keeps its class
    outputs: tuple[int, ...] = ()  # a model's for each class, if its logits are restricted to them
    mismatch: str = ""  # why the labels are not the outputs of the model that this was made for


@dataclass(frozen=True)
class Images:
    """Some of one split. `ids` are rows of that split; `checksum` covers the whole dataset."""

    pixels: Pixels
    labels: NDArray[np.int64]
    ids: NDArray[np.int64]
    classes: tuple[str, ...]
    mirror: bool
    checksum: str
    mismatch: str = ""


def write_dataset(path: Path, contents: Contents, spec_json: str) -> None:
    checksum = hashlib.sha256()
    with create_hdf5(path, spec_json) as file:
        for split, arrays in (("train", contents.train), ("test", contents.test)):
            for name, array in zip(("pixels", "labels"), arrays, strict=True):
                file[f"{split}/{name}"] = array
                checksum.update(np.asarray(array).ravel().data)
        file.attrs.update(
            classes=contents.classes, mirror=contents.mirror, checksum=checksum.hexdigest()
        )
        file.attrs.update(
            {key: one for key in ("outputs", "mismatch") if (one := getattr(contents, key))}
        )


def read_images(path: Path, split: str, count: int | None = None) -> Images:
    """A fixed random `count` of the split's images, or all of them if there are no more."""
    with open_hdf5(path) as file:
        pixels, labels = file[f"{split}/pixels"], file[f"{split}/labels"][:]
        ids = choose_images(len(labels), count or len(labels))
        return Images(
            pixels[:] if len(ids) == len(labels) else read_rows(pixels, ids),
            labels[ids],
            ids,
            tuple(file.attrs["classes"]),
            bool(file.attrs["mirror"]),
            file.attrs["checksum"],
            file.attrs.get("mismatch", ""),
        )


def read_rows(stored: h5py.Dataset, rows: NDArray[np.int64]) -> NDArray[Any]:
    """One read per row: HDF5 is far slower to select a long list of rows at once."""
    return np.stack([stored[row] for row in rows])


def class_names(file: h5py.File, *answers: NDArray[Any]) -> NDArray[Any]:
    """Where `answers` go beyond the dataset's classes, a number stands for the name."""
    names = list(file.attrs["classes"])
    beyond = range(len(names), max(int(one.max()) for one in answers) + 1)
    return np.array([*names, *map(str, beyond)], object)


def dataset_checksum(path: Path) -> str:
    with open_hdf5(path) as file:
        return str(file.attrs["checksum"])

"""Writes and reads prepared datasets. Each is one HDF5 file of pixels and labels."""

import hashlib
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from robustlens.datasets.pixels import Array, LazyPixels, Pixels, as_floats, chunks, load_if_small
from robustlens.runtime.sampling import choose_images
from robustlens.storage import create_hdf5, open_hdf5

Split = tuple[Pixels, NDArray[np.int64]]  # pixels and labels


@dataclass(frozen=True)
class Contents:
    """Holds a whole dataset, as a reader returns it and `write_dataset` stores it."""

    train: Split
    test: Split
    classes: tuple[str, ...]
    mirror: bool = True  # whether a mirrored image keeps its class
    # If a model's logits are restricted to these classes, the index of each class's logit.
    outputs: tuple[int, ...] = ()
    mismatch: str = ""  # why the classes could not be matched to the intended model's outputs


@dataclass(frozen=True)
class Images:
    """Holds some or all of the images of one split of a prepared dataset.

    `ids` are the images' indices in that split. `checksum` covers the whole dataset.
    """

    pixels: Pixels
    labels: NDArray[np.int64]
    ids: NDArray[np.int64]
    classes: tuple[str, ...]
    mirror: bool
    checksum: str
    mismatch: str = ""


def write_dataset(path: Path, contents: Contents, spec_json: str) -> None:
    """Write both splits to an HDF5 file, with a checksum of their pixels and labels."""
    checksum = hashlib.sha256()
    with create_hdf5(path, spec_json) as file:
        for split, (pixels, labels) in (("train", contents.train), ("test", contents.test)):
            stored = _write_pixels(file, f"{split}/pixels", pixels)
            file[f"{split}/labels"] = labels
            for array in chain(chunks(stored), [labels]):
                checksum.update(np.asarray(array).ravel().data)
        file.attrs.update(
            classes=contents.classes, mirror=contents.mirror, checksum=checksum.hexdigest()
        )
        file.attrs.update(
            {key: value for key in ("outputs", "mismatch") if (value := getattr(contents, key))}
        )


def _write_pixels(
    file: h5py.File, name: str, pixels: Pixels, as_bytes: bool = True
) -> h5py.Dataset:
    """Write the images in chunks. If any image needs more than 8 bits, all become floats."""
    stored, written = file.create_dataset(name, pixels.shape, "u1" if as_bytes else "f4"), 0
    for chunk in chunks(pixels):
        if as_bytes and chunk.dtype != np.uint8:
            del file[name], stored
            return _write_pixels(file, name, pixels, as_bytes=False)
        stored[written : written + len(chunk)] = chunk if as_bytes else as_floats(chunk)
        written += len(chunk)
    return stored


def read_images(path: Path, split: str, count: int | None = None, first: bool = False) -> Images:
    """Read `count` images of a split, or all of its images if `count` is None.

    The images are a fixed random subset or, with `first`, the first ones. The pixels of a large set
    stay in the file until they are indexed.
    """
    with open_hdf5(path) as file:
        pixels, labels = file[f"{split}/pixels"], file[f"{split}/labels"][:]
        ids = choose_images(len(labels), count or len(labels), first)
        read = partial(_read_pixels, path.absolute(), split)
        return Images(
            load_if_small(LazyPixels(read, ids, pixels.shape[1:], (path.absolute(),))),
            labels[ids],
            ids,
            tuple(file.attrs["classes"]),
            bool(file.attrs["mirror"]),
            file.attrs["checksum"],
            file.attrs.get("mismatch", ""),
        )


def _read_pixels(path: Path, split: str, rows: NDArray[np.int64]) -> Array:
    with open_hdf5(path) as file:
        return read_rows(file[f"{split}/pixels"], rows)


def read_rows(stored: h5py.Dataset, rows: NDArray[np.int64]) -> NDArray[Any]:
    """Read the given rows of an HDF5 dataset.

    Scattered rows are read one by one, because HDF5 is far slower to select a long list of rows.
    """
    if (np.diff(rows) == 1).all():
        return np.asarray(stored[rows[0] : rows[-1] + 1])
    return np.stack([stored[row] for row in rows])


def class_names(file: h5py.File, *predictions: NDArray[Any]) -> NDArray[Any]:
    """Return the dataset's class names, as an array that `predictions` can index.

    A model may predict a class beyond the dataset's last. Such a class is named by its number.
    """
    names = list(file.attrs["classes"])
    beyond = range(len(names), max(int(indices.max()) for indices in predictions) + 1)
    return np.array([*names, *map(str, beyond)], object)


def dataset_checksum(path: Path) -> str:
    """Return the checksum that is stored in a prepared dataset's file."""
    with open_hdf5(path) as file:
        return str(file.attrs["checksum"])

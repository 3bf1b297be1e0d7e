"""Writes and reads activation stores, without torch.

A store is one HDF5 file, laid out as docs/formats.md describes.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import h5py
import numpy as np
from numpy.typing import NDArray

from robustlens.errors import RobustlensError
from robustlens.similarity.geometry import Geometry, Moments
from robustlens.similarity.gram import Floats

FINAL = -1  # the "epoch" of final weights


@dataclass(frozen=True)
class Tap:
    """Identifies one layer's output in a store, at one epoch of training."""

    epoch: int
    layer: str


class StoreWriter:
    """Writes a store, one batch of one snapshot at a time, so that memory use stays constant."""

    def __init__(
        self,
        file: h5py.File,
        ids: NDArray[np.int64],
        labels: NDArray[np.int64],
        dataset_checksum: str,
        batches: Sequence[NDArray[np.int64]],
        epochs: Sequence[int],
        pool: str = "flatten",
    ) -> None:
        self._file, self._epochs, self._batches = file, list(epochs), batches
        self.pool = pool
        file.attrs.update(dataset_checksum=dataset_checksum, pool=pool)
        file.update(ids=ids, labels=labels, epochs=np.array(epochs))
        for number, positions in enumerate(batches):
            file[f"batches/{number}/positions"] = positions

    def add_triangles(self, epoch: int, batch: int, triangles: Mapping[str, Floats]) -> None:
        """Store each layer's Gram triangle for one batch at one epoch."""
        if "layers" not in self._file:
            self._file["layers"] = list(triangles)
        rows = np.stack(list(triangles.values()))
        shape = len(self._epochs), *rows.shape
        stored = self._file.require_dataset(f"batches/{batch}/gram", shape, np.float32)
        stored[self._epochs.index(epoch)] = rows

    def add_moments(self, epoch: int, batch: int, moments: Sequence[Floats]) -> None:
        """Store each layer's packed `Moments` for one batch at one epoch."""
        shape = len(self._epochs), len(moments), len(moments[0])
        stored = self._file.require_dataset(f"batches/{batch}/moments", shape, np.float64)
        stored[self._epochs.index(epoch)] = moments

    def add_features(self, epoch: int, batch: int, features: Mapping[str, Floats]) -> None:
        """Store each layer's activations for one batch at one epoch."""
        for layer, rows in features.items():
            shape = len(self._epochs), len(self._file["ids"]), rows.shape[1]
            stored = self._file.require_dataset(f"activations/{layer}", shape, np.float32)
            stored[self._epochs.index(epoch), self._batches[batch]] = rows


class Store:
    """Reads an open store, restricted to `layers` if they are given."""

    def __init__(self, file: h5py.File, layers: Sequence[str] | None = None) -> None:
        self._file = file
        stored = list(file["layers"].asstr())
        if missing := [name for name in layers or () if name not in stored]:
            raise RobustlensError(f"{file.filename} has no layer '{missing[0]}'. Extract it first.")
        self._rows = [row for row, name in enumerate(stored) if layers is None or name in layers]
        self._epochs = file["epochs"][:].tolist()
        self.taps = [Tap(epoch, stored[row]) for epoch in self._epochs for row in self._rows]
        self.pool = str(file.attrs.get("pool", "flatten"))
        self.labels: NDArray[np.int64] = file["labels"][:]
        groups = (file[f"batches/{number}"] for number in range(len(file["batches"])))
        self.batches: list[NDArray[np.int64]] = [group["positions"][:] for group in groups]

    def triangles(self, batch: int) -> Floats:
        """Return the Gram triangles of one batch, with a row for each of `taps`."""
        rows: Floats = self._file[f"batches/{batch}/gram"][:, self._rows]
        return rows.reshape(len(self.taps), -1)

    def geometries(self) -> Iterator[Geometry]:
        """Yield the `Geometry` of each of `taps`. It has moments only if they were extracted."""
        if len(self.batches[0]) < len(self.labels):
            raise RobustlensError(
                f"{self._file.filename} holds its images in several batches, and this measure "
                "needs them in one. Extract them with a batch_size of all the images."
            )
        triangles, stored = self.triangles(0), self._file.get("batches/0/moments")
        packed = [] if stored is None else stored[:, self._rows].reshape(len(self.taps), -1)
        for triangle, moments in zip_longest(triangles, map(Moments.unpacked, packed)):
            yield Geometry(triangle, moments, float(np.finfo(np.float32).eps))

    def features(self) -> Iterator[Floats]:
        """Yield the activations (images, features) of each of `taps`."""
        if "activations" not in self._file:
            raise RobustlensError(
                f"{self._file.filename} holds Gram matrices only. Extract its activations too."
            )
        for tap in self.taps:
            yield self._file[f"activations/{tap.layer}"][self._epochs.index(tap.epoch)]

    def require_same_samples(self, other: "Store", same_pixels: bool = True) -> None:
        """Raise an error unless both stores hold the same images in the same batches.

        The checksums of their datasets are compared only with `same_pixels`.
        """
        file, other_file = self._file, other._file
        if same_pixels and file.attrs["dataset_checksum"] != other_file.attrs["dataset_checksum"]:
            difference = "datasets"
        elif not np.array_equal(file["ids"], other_file["ids"]):
            difference = f"images ({len(file['ids'])} and {len(other_file['ids'])} of them)"
        elif [rows.tolist() for rows in self.batches] != [rows.tolist() for rows in other.batches]:
            difference = "batches"
        else:
            return
        raise RobustlensError(
            f"{file.filename} and {other_file.filename} hold different {difference}. "
            "Extract both with the same dataset, image count, batch size and seed."
        )

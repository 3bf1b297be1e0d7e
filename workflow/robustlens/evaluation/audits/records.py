"""Holds and stores an audit's results for each image. Nothing here imports torch."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray

Shares = NDArray[np.float64]  # for each image, the share of draws that classify it correctly
TRANSFER = "transfer from "  # starts the name of a transfer attack
UNMASKED = "unmasked "  # starts the name of an attack that goes round gradient masking
ADDED = "own "  # starts the name of an attack that the user added


@dataclass(frozen=True)
class Diagnosis:
    """A `Diagnosis` says whether the first images showed randomness or gradient masking.

    `is_squashed` is true if the model returns probabilities instead of logits. Each of `faults`
    holds a description, the number of images that showed the fault, the number that were examined,
    and whether the fault leaves no gradient at all. Each of `detours` holds the arguments of an
    `Unmasked` model whose gradient differs from the others.
    """

    is_random: bool
    is_squashed: bool
    has_gradient: bool
    faults: Sequence[tuple[str, int, int, bool]]
    detours: Sequence[tuple[bool, bool]]

    @property
    def is_masked(self) -> bool:
        return bool(self.faults) or not self.has_gradient


@dataclass(frozen=True)
class AuditRecord:
    """An `AuditRecord` holds each image's result when clean, under each attack, and at worst.

    `attacks` are in the order in which they ran, and hold NaN for an image that an attack was not
    given. `probes` exceed the budget, so they serve the sanity checks and never count towards the
    accuracy.
    """

    norm: str
    eps: float
    effort: str
    classes: int
    diagnosis: Diagnosis
    labels: NDArray[np.int64]
    clean: Shares
    worst: Shares
    margins: NDArray[np.float64]  # of the clean images
    distances: NDArray[np.float64]  # the size of the least perturbation that fooled each image
    attacks: dict[str, Shares] = field(default_factory=dict)
    probes: dict[str, Shares] = field(default_factory=dict)
    logits: str = ""  # in words, which of a pretrained model's logits were used
    pixels: float | None = None  # the largest shift under the spatial threat, whose eps is an angle

    def with_transfer(self, source: str, shares: Shares) -> Self:
        """Return the record with a transfer attack from `source` added, unless it is all NaN."""
        if np.isnan(shares).all():
            return self
        return replace(
            self,
            worst=np.minimum(self.worst, shares),
            distances=np.where(shares == 0, self.distances.clip(max=self.eps), self.distances),
            attacks=self.attacks | {TRANSFER + source: shares},
        )

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        """Concatenate the records of several batches."""
        first = batches[0]
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(batch, name) for batch in batches]) for name in _COLUMNS
        }
        for group in _GROUPS:
            tables = [getattr(batch, group) for batch in batches]
            columns[group] = {
                key: np.concatenate([table[key] for table in tables]) for key in tables[0]
            }
        return replace(first, **columns)

    def write(self, file: h5py.File) -> None:
        """Store the record in an open HDF5 file."""
        file.attrs.update({name: getattr(self, name) for name in _SETTINGS})
        file.attrs.update({} if self.pixels is None else {"pixels": self.pixels})
        file.attrs["diagnosis"] = json.dumps(asdict(self.diagnosis))
        file.update({name: getattr(self, name) for name in _COLUMNS})
        for group in _GROUPS:
            file.create_group(group, track_order=True).update(getattr(self, group))

    @classmethod
    def read(cls, file: h5py.File) -> Self:
        """Read a record that `write` stored."""
        settings = {name: kind(file.attrs[name]) for name, kind in _SETTINGS.items()}
        columns = {name: file[name][:] for name in _COLUMNS}
        groups = {name: {key: column[:] for key, column in file[name].items()} for name in _GROUPS}
        diagnosis = Diagnosis(**json.loads(file.attrs["diagnosis"]))
        values: dict[str, Any] = settings | columns | groups
        return cls(diagnosis=diagnosis, pixels=file.attrs.get("pixels"), **values)


_SETTINGS = {"norm": str, "eps": float, "effort": str, "classes": int, "logits": str}
_COLUMNS = "labels", "clean", "worst", "margins", "distances"
_GROUPS = "attacks", "probes"

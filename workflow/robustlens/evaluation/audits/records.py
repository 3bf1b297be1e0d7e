"""What an audit found, image by image, and how that is stored. Nothing here imports torch."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray

Shares = NDArray[np.float64]  # for each image, the share of draws in which the answer is right
TRANSFER = "transfer from "  # starts the name of such an attack
UNMASKED = "unmasked "
OWN = "own "  # starts the name of an attack that the user added


@dataclass(frozen=True)
class Diagnosis:
    """What a look at the first images showed.

    A `fault` is its text, how many images showed it, of how many, and whether it leaves no
    gradient at all. Each of `detours` is the arguments of an `Unmasked` with a gradient of its own.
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
    """`attacks` are in the order that they ran, and NaN where an image was not given to one.

    `probes` exceed the budget, so they serve the checks and never count towards the accuracy.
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
    distances: NDArray[np.float64]  # the least that fooled each image
    attacks: dict[str, Shares] = field(default_factory=dict)
    probes: dict[str, Shares] = field(default_factory=dict)
    logits: str = ""  # which of a pretrained model's competed
    pixels: float | None = None  # the largest shift under the spatial threat, whose eps is an angle

    def with_transfer(self, source: str, shares: Shares) -> Self:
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
        first = batches[0]
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(one, name) for one in batches]) for name in _COLUMNS
        }
        for group in _GROUPS:
            tables = [getattr(one, group) for one in batches]
            columns[group] = {
                key: np.concatenate([one[key] for one in tables]) for key in tables[0]
            }
        return replace(first, **columns)

    def write(self, file: h5py.File) -> None:
        file.attrs.update({name: getattr(self, name) for name in _SETTINGS})
        file.attrs.update({} if self.pixels is None else {"pixels": self.pixels})
        file.attrs["diagnosis"] = json.dumps(asdict(self.diagnosis))
        file.update({name: getattr(self, name) for name in _COLUMNS})
        for group in _GROUPS:
            file.create_group(group, track_order=True).update(getattr(self, group))

    @classmethod
    def read(cls, file: h5py.File) -> Self:
        settings = {name: kind(file.attrs[name]) for name, kind in _SETTINGS.items()}
        columns = {name: file[name][:] for name in _COLUMNS}
        groups = {name: {key: one[:] for key, one in file[name].items()} for name in _GROUPS}
        diagnosis = Diagnosis(**json.loads(file.attrs["diagnosis"]))
        values: dict[str, Any] = settings | columns | groups
        return cls(diagnosis=diagnosis, pixels=file.attrs.get("pixels"), **values)


_SETTINGS = {"norm": str, "eps": float, "effort": str, "classes": int, "logits": str}
_COLUMNS = "labels", "clean", "worst", "margins", "distances"
_GROUPS = "attacks", "probes"

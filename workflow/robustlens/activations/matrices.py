"""Writes and reads similarity matrices, with the store, epoch and layer of each row and column."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from robustlens.activations.store import Store
from robustlens.similarity import MEASURES
from robustlens.similarity.gram import Floats
from robustlens.similarity.uncertainty import Uncertain
from robustlens.storage import open_hdf5

Axis = dict[str, NDArray[np.generic]]  # "member", "epoch" and "layer", one entry per tap


@dataclass(frozen=True)
class Matrix:
    """Holds a stored similarity matrix, its sampling error, and the tap of each row and column."""

    values: Floats
    rows: Axis
    columns: Axis
    metric: str
    images: int
    deviations: Floats  # This and `freedom` give the error, as in similarity/uncertainty.py.
    freedom: int
    baseline: Floats | None = None
    pools: tuple[str, ...] = ()  # the pooling of each store: first the rows', then the columns'


def write_matrix(
    file: h5py.File,
    estimate: Uncertain,
    left: Sequence[Store],
    right: Sequence[Store],
    metric: str,
    baseline: Floats | None = None,
) -> None:
    """Write the similarities of the taps of `left` (rows) to the taps of `right` (columns)."""
    file.update({} if baseline is None else {"baseline": baseline})
    file.attrs["pools"] = [MEASURES[metric].pooling(store.pool) for store in (*left, *right)]
    file.update(values=estimate.value, deviations=estimate.deviations.astype(np.float32))
    file.attrs.update(metric=metric, images=len(left[0].labels), freedom=estimate.freedom)
    for axis, stores in (("rows", left), ("columns", right)):
        taps = [(member, tap) for member, store in enumerate(stores) for tap in store.taps]
        file[f"{axis}/member"] = [member for member, _ in taps]
        file[f"{axis}/epoch"] = [tap.epoch for _, tap in taps]
        file[f"{axis}/layer"] = [tap.layer for _, tap in taps]


def read_matrix(path: Path) -> Matrix:
    """Read a matrix that `write_matrix` wrote."""
    with open_hdf5(path) as file:
        rows, columns = (
            {
                "member": axis["member"][:],
                "epoch": axis["epoch"][:],
                "layer": axis["layer"].asstr()[:],
            }
            for axis in (file["rows"], file["columns"])
        )
        metric, images = file.attrs["metric"], int(file.attrs["images"])
        values = file["values"][:]
        # Older comparisons have no deviations.
        deviations = file.get("deviations", Uncertain.unknown(values).deviations)[:]
        freedom = int(file.attrs.get("freedom", 0))
        baseline = file["baseline"][:] if "baseline" in file else None
        pools = tuple(file.attrs.get("pools", ()))
        return Matrix(values, rows, columns, metric, images, deviations, freedom, baseline, pools)

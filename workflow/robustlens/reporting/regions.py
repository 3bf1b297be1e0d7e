"""Computes the mean over a region of a similarity matrix."""

import numpy as np

from robustlens.activations.matrices import Matrix
from robustlens.experiments.layouts import Statistic
from robustlens.similarity import MEASURES
from robustlens.similarity.gram import Floats
from robustlens.similarity.uncertainty import Uncertain

# Rounding must not exclude a cell that lies exactly on a region's boundary.
TOLERANCE = 1e-9


def select_cells(matrix: Matrix, statistic: Statistic) -> Uncertain:
    """Select the rows and columns of the statistic's epoch and layer, if it names them.

    The values are divided by the measure's highest possible value, if the measure has one.
    """
    rows, columns = (
        np.flatnonzero(
            ((statistic.epoch is None) | (axis["epoch"] == statistic.epoch))
            & ((statistic.layer is None) | (axis["layer"] == statistic.layer))
        )
        for axis in (matrix.rows, matrix.columns)
    )
    top = MEASURES[matrix.metric].highest or 1
    values, deviations = (
        part[..., rows[:, None], columns] / top for part in (matrix.values, matrix.deviations)
    )
    return Uncertain(values, deviations, matrix.freedom)


def region_mean(matrix: Matrix, statistic: Statistic) -> Uncertain:
    """Return the mean of the cells in the statistic's region, with its sampling error.

    The cells of constant layers are undefined and are left out. The mean is NaN if no cell remains.
    """
    cells, region = select_cells(matrix, statistic), statistic.region
    down, across = np.meshgrid(*(np.linspace(0, 1, n) for n in cells.value.shape), indexing="ij")
    chosen = np.isfinite(cells.value)
    ranges = (down, region.rows), (across, region.columns), (abs(down - across), region.apart)
    for positions, (low, high) in ranges:
        chosen &= (low - TOLERANCE <= positions) & (positions <= high + TOLERANCE)

    def mean(values: Floats) -> Floats:
        with np.errstate(invalid="ignore"):
            return np.asarray(values[..., chosen].sum(-1, np.float64) / chosen.sum())

    return Uncertain(mean(cells.value), mean(cells.deviations), cells.freedom)

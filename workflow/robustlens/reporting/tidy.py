"""From stored results to the numbers that a heatmap or a curve shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robustlens.activations.matrices import Axis, read_matrix
from robustlens.experiments.layouts import Heatmap, Series, Statistic
from robustlens.reporting.statistics import estimate
from robustlens.similarity import MEASURES
from robustlens.similarity.gram import Floats
from robustlens.storage import open_hdf5
from robustlens.storage.metrics import whole_metrics


@dataclass(frozen=True)
class Cells:
    """A heatmap's numbers. `highest` is the top of the measure's range, if it has one."""

    frame: pd.DataFrame
    measure: str
    highest: float | None
    images: int | None = None
    baseline: Floats | None = None
    pools: tuple[str, ...] = ()
    lowest: float = 0  # of the measure's range


@dataclass(frozen=True)
class Points:
    """A curve's numbers, indexed by x. `layers` names each x, if they are layers."""

    values: "pd.Series[float]"
    layers: tuple[str, ...] = ()
    images: int | None = None
    sd: Sequence[float] = ()  # over the `runs` of each point
    runs: Sequence[int] = ()
    pools: tuple[str, ...] = ()


def heatmap_cells(panel: Heatmap) -> Cells:
    matrices = [read_matrix(source.path) for source in panel.sources]
    first = matrices[0]
    metric = MEASURES[first.metric]
    if len(matrices) == 1:
        values, measure, highest = first.values, metric.axis_label, metric.highest
    else:
        values = np.std([matrix.values for matrix in matrices], axis=0, ddof=1)
        measure, highest = f"Standard deviation of {metric.label}", None
    frame = pd.DataFrame(values, _ticks(first.rows, panel), _ticks(first.columns, panel))
    if panel.layer:
        frame = frame.loc[first.rows["layer"] == panel.layer, first.columns["layer"] == panel.layer]
    baseline = first.baseline if len(matrices) == 1 and not panel.layer else None
    return Cells(frame, measure, highest, first.images, baseline, first.pools, metric.lowest)


def series_points(series: Series) -> Points:
    return READERS[series.kind](series)


def _ticks(axis: Axis, panel: Heatmap) -> list[Any]:
    ticks: list[Any] = axis[panel.along].tolist()
    return [panel.ticks[member] for member in ticks] if panel.along == "member" else ticks


def _diagonal(series: Series) -> Points:
    """The mean of its sources, which are of runs that differ in their seed."""
    matrices = [read_matrix(source.path) for source in series.sources]
    runs, first = pd.DataFrame([matrix.values.diagonal() for matrix in matrices]), matrices[0]
    sd, counts = runs.std(skipna=False).tolist(), [len(runs)] * runs.shape[1]
    layers = tuple(first.rows["layer"])
    return Points(runs.mean(skipna=False), layers, first.images, sd, counts, first.pools)


def _to_final(series: Series) -> Points:
    """One layer after each epoch, against itself after the last."""
    matrix = read_matrix(series.sources[0].path)
    (taps,) = np.nonzero(matrix.rows["layer"] == series.key)
    values = pd.Series(matrix.values[taps, taps[-1]], matrix.rows["epoch"][taps])
    return Points(values, images=matrix.images)


def _history(series: Series) -> Points:
    return Points(_histories(series)[0])


def _best(series: Series) -> Points:
    """The highest value after each x, since a frozen run shares the epochs up to x."""
    runs = zip(series.x, _histories(series), strict=True)
    return Points(pd.Series({x: history[history.index > x].max() for x, history in runs}))


def _statistics(series: Series) -> Points:
    x = [estimate(one).value if isinstance(one, Statistic) else one for one in series.x]
    y = [estimate(one) for one in series.y]
    values = pd.Series([float(one.value) for one in y], x)
    return Points(values, (), y[0].images, [one.sd for one in y], [one.runs for one in y])


def _taylor(series: Series) -> Points:
    """`key` is the order of the expansion."""
    with open_hdf5(series.sources[0].path) as file:
        errors = file["taylor_errors"][:, :, int(series.key)]
        return Points(pd.Series(errors.mean(0), file.attrs["taylor_scales"]), images=len(errors))


def _histories(series: Series) -> "list[pd.Series[float]]":
    tables = (whole_metrics(source.path.parent) for source in series.sources)
    return [pd.read_csv(table, index_col="epoch")[series.key] for table in tables]


READERS: dict[str, Callable[[Series], Points]] = {
    "diagonal": _diagonal,
    "to_final": _to_final,
    "history": _history,
    "best": _best,
    "statistics": _statistics,
    "taylor": _taylor,
}

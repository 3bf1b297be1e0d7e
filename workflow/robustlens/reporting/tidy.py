"""Reads stored results into the numbers that a heatmap or a curve shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from robustlens.activations.matrices import Axis, read_matrix
from robustlens.evaluation.certification.certificates import Votes
from robustlens.experiments.layouts import Heatmap, Series, Statistic
from robustlens.reporting.quantities import trained_model, validation_images
from robustlens.reporting.statistics import estimate, wilson
from robustlens.similarity import MEASURES
from robustlens.similarity.gram import Floats
from robustlens.storage import open_hdf5
from robustlens.storage.metrics import checked_metrics_path

CERTIFIED_POINTS = 81  # along a curve of certified accuracy


@dataclass(frozen=True)
class Cells:
    """`Cells` holds a heatmap's numbers.

    `highest` is the top of the measure's range, or None if the range has no known top.
    """

    frame: pd.DataFrame
    measure: str
    highest: float | None
    images: int | None = None
    baseline: Floats | None = None
    pools: tuple[str, ...] = ()
    lowest: float = 0  # the bottom of the measure's range
    sd: Floats | None = None  # each cell's standard deviation over seeds


@dataclass(frozen=True)
class Points:
    """`Points` holds a curve's values, indexed by x. If x counts layers, `layers` names them."""

    values: "pd.Series[float]"
    layers: tuple[str, ...] = ()
    images: int | None = None
    sd: Sequence[float] = ()  # each point's standard deviation over its `runs`
    runs: Sequence[int] = ()
    pools: tuple[str, ...] = ()
    intervals: Sequence[tuple[float, float]] = ()  # 95%, over the images of a single run


def heatmap_cells(panel: Heatmap) -> Cells:
    """Read a heatmap's numbers, and average them over its runs if it has several."""
    first, *_ = runs = [_cells_of_run(run) for run in panel.each_run]
    if len(runs) == 1:
        return first

    values = np.stack([run.frame.to_numpy() for run in runs])
    baselines = [run.baseline for run in runs if run.baseline is not None]
    return replace(
        first,
        frame=pd.DataFrame(values.mean(0), first.frame.index, first.frame.columns),
        baseline=np.mean(baselines, axis=0) if baselines else None,
        sd=values.std(0, ddof=1),
    )


def _cells_of_run(panel: Heatmap) -> Cells:
    """Read one run's matrix, or the standard deviation of its matrices if it has several."""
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
    """Read a curve's points, and average them over its runs if it has several."""
    first, *_ = runs = [READERS[series.kind](run) for run in series.each_run]
    if len(runs) == 1:
        return first
    values = pd.DataFrame([run.values for run in runs])
    sd, counts = values.std(skipna=False).tolist(), [len(runs)] * values.shape[1]
    return replace(first, values=values.mean(skipna=False), sd=sd, runs=counts, intervals=())


def _ticks(axis: Axis, panel: Heatmap) -> list[Any]:
    ticks: list[Any] = axis[panel.along].tolist()
    return [panel.ticks[member] for member in ticks] if panel.along == "member" else ticks


def _diagonal(series: Series) -> Points:
    """Read the similarity of each layer to the same layer on the other side of a comparison."""
    matrix = read_matrix(series.sources[0].path)
    layers = tuple(matrix.rows["layer"])
    return Points(pd.Series(matrix.values.diagonal()), layers, matrix.images, pools=matrix.pools)


def _to_final(series: Series) -> Points:
    """Read the similarity of one layer after each epoch to the same layer after the last epoch."""
    matrix = read_matrix(series.sources[0].path)
    (taps,) = np.nonzero(matrix.rows["layer"] == series.key)
    values = pd.Series(matrix.values[taps, taps[-1]], matrix.rows["epoch"][taps])
    return Points(values, images=matrix.images)


def _history(series: Series) -> Points:
    return Points(_histories(series)[0])


def _best(series: Series) -> Points:
    """Read the highest validation accuracy after each epoch x.

    Only later epochs count, because a run that is frozen at x shares its epochs up to x with the
    run that is never frozen.
    """
    runs = zip(series.x, _histories(series), strict=True)
    best = pd.Series({x: history[history.index > x].max() for x, history in runs})
    images = validation_images(trained_model(series.sources[0]))
    return Points(
        best, intervals=[wilson(round(accuracy * images / 100), images) for accuracy in best]
    )


def _statistics(series: Series) -> Points:
    """Compute a curve whose y values, and perhaps its x values too, are statistics."""
    x = [
        estimate(position).value if isinstance(position, Statistic) else position
        for position in series.x
    ]
    y = [estimate(statistic) for statistic in series.y]
    values = pd.Series([float(point.value) for point in y], x)
    images = y[0].images if y[0].split == "test" else None  # A footer counts the test images.
    return Points(values, (), images, [point.sd for point in y], [point.runs for point in y])


def _taylor(series: Series) -> Points:
    """Read the mean error of the Taylor expansion at each scale of the noise.

    The series' `key` is the order of the expansion.
    """
    with open_hdf5(series.sources[0].path) as file:
        errors = file["taylor_errors"][:, :, int(series.key)]
        return Points(pd.Series(errors.mean(0), file.attrs["taylor_scales"]), images=len(errors))


def _certified(series: Series) -> Points:
    record = _votes(series)
    radii = np.linspace(0, record.smoothing.attacked_radii[-1], CERTIFIED_POINTS).round(9).tolist()
    return Points(pd.Series(record.certified_accuracy(radii), radii), images=len(record.labels))


def _smoothed_attack(series: Series) -> Points:
    record = _votes(series)
    radii = record.smoothing.attacked_radii
    return Points(pd.Series(record.attacked_accuracy(radii), radii), images=len(record.labels))


def _votes(series: Series) -> Votes:
    with open_hdf5(series.sources[0].path) as file:
        return Votes.read(file)


def _histories(series: Series) -> "list[pd.Series[float]]":
    """Read the column `key` of each source's training metrics, indexed by epoch."""
    tables = (checked_metrics_path(source.path.parent) for source in series.sources)
    return [pd.read_csv(table, index_col="epoch")[series.key] for table in tables]


READERS: dict[str, Callable[[Series], Points]] = {
    "diagonal": _diagonal,
    "to_final": _to_final,
    "history": _history,
    "best": _best,
    "statistics": _statistics,
    "taylor": _taylor,
    "certified": _certified,
    "smoothed_attack": _smoothed_attack,
}

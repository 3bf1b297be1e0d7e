"""Grids of line plots with one legend. Series on the right axis are drawn in grey."""

from collections.abc import Mapping
from itertools import cycle

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter

from robustlens.figures import canvas
from robustlens.figures.canvas import Drawing, Place
from robustlens.figures.tidy import Points, series_points
from robustlens.layouts import Curves, Series

RIGHT_AXIS_DASHES = (":", "--")
MARKERS = "s^oD"
MOST_MARKERS = 20


def draw(panels: Mapping[Place, Curves]) -> Drawing:
    figure, axes = canvas.grid(panels, aspect=0.7, headroom=0.3, legend=True)
    last_row, last_column = map(max, zip(*panels, strict=True))
    lines: dict[str, Artist] = {}
    series_in = (series for panel in panels.values() for series in panel.series)
    labels = list(dict.fromkeys(series.label for series in series_in if not series.right_axis))
    twins: list[Axes] = []
    numbers, counts, undefined = [], [], []
    for place, panel in panels.items():
        points = {series: series_points(series) for series in panel.series}
        lines |= _plot_left(axes[place], panel, points, labels)
        if panel.right_label:
            twins.append(axes[place].twinx())
            lines |= _plot_right(twins[-1], points)
            twins[-1].set_ylabel(panel.right_label if place[1] == last_column else "")
            twins[-1].tick_params(labelright=place[1] == last_column)
        left = panels.get((place[0], place[1] - 1))
        axes[place].set_xlabel(panel.x_label if place[0] == last_row else "")
        axes[place].set_ylabel("" if left and left.y_label == panel.y_label else panel.y_label)
        axes[place].tick_params(labelleft=place[1] == 0 or panel.top != 1)
        for series, found in points.items():
            numbers.append(_numbers(place, panel, series, found))
            counts.append(found.images)
            gaps = numbers[-1].loc[numbers[-1]["value"].isna(), "x"]
            undefined += [f"{series.label} at {x}" for x in gaps]
    highest_loss = max((twin.get_ylim()[1] for twin in twins), default=0)
    for twin in twins:
        twin.set_ylim(0, highest_loss)
    canvas.add_legend(axes, lines)
    notes = canvas.image_note(counts) + canvas.undefined_note(undefined)
    return Drawing(figure, pd.concat(numbers), notes)


def _plot_left(
    axes: Axes, panel: Curves, points: Mapping[Series, Points], labels: list[str]
) -> dict[str, Artist]:
    """A label has one look in all panels, since they share a legend."""
    lines: dict[str, Artist] = {}
    shown = {series: found for series, found in points.items() if not series.right_axis}
    looks = dict(zip(labels, zip(cycle(canvas.COLOURS), cycle(MARKERS)), strict=False))
    for series, found in shown.items():
        colour, shape = looks[series.label]
        marker = shape if len(found.values) <= MOST_MARKERS else ""
        (lines[series.label],) = axes.plot(
            found.values, color=colour, linewidth=1.1, marker=marker, markersize=3
        )
    _name_points(axes, panel.point_names, next(iter(shown.values())))
    axes.set_title(panel.title)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set(**{f"{axis}scale": "log" for axis in panel.log_axes})
    for axis in panel.log_axes:  # the default labels are written as mathematics
        getattr(axes, f"{axis}axis").set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    if layers := next(iter(shown.values())).layers:
        canvas.mark_blocks(axes.xaxis, layers, "0.6")
    if panel.top:
        axes.set_ylim(-0.03 * panel.top, 1.03 * panel.top)
    return lines


def _name_points(axes: Axes, names: tuple[str, ...], points: Points) -> None:
    if names:
        axes.margins(0.08, 0.12)
        for name, (x, y) in zip(names, points.values.items(), strict=True):
            axes.annotate(name, (x, y), (0, 5), textcoords="offset points", ha="center", size=6)


def _plot_right(axes: Axes, points: Mapping[Series, Points]) -> dict[str, Artist]:
    shown = [series for series in points if series.right_axis]
    axes.margins(y=0.1)
    return {
        series.label: axes.plot(points[series].values, dashes, color="0.3", linewidth=1)[0]
        for series, dashes in zip(shown, RIGHT_AXIS_DASHES, strict=False)
    }


def _numbers(place: Place, panel: Curves, series: Series, points: Points) -> pd.DataFrame:
    return pd.DataFrame(
        canvas.locate(place, panel.title)
        | {
            "series": series.label,
            "x": points.layers or points.values.index,
            "measure": panel.right_label if series.right_axis else panel.y_label,
            "value": points.values.to_numpy(),
        }
        | ({"point": panel.point_names} if panel.point_names else {})
    )

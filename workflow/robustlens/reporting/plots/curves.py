"""Draws grids of line plots that share one legend. Series on the right axis are grey."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

from robustlens.experiments.layouts import Curves, Series
from robustlens.reporting.notes import pooling_note
from robustlens.reporting.plots import canvas
from robustlens.reporting.plots.blocks import block_note, mark_blocks
from robustlens.reporting.plots.canvas import Drawing, Place
from robustlens.reporting.tidy import Points, series_points

RIGHT_AXIS_DASHES = (":", "--")
GROUP_DASHES = ("-", "--", ":", "-.")
MARKERS = "s^oD"
MOST_MARKERS = 20

Looks = Mapping[str, dict[str, Any]]  # matplotlib's properties of each label's line


def draw(panels: Mapping[Place, Curves]) -> Drawing:
    """Draw a grid of line plots that share one legend."""
    looks = _looks([series for panel in panels.values() for series in panel.series])
    figure, axes = canvas.grid(panels, aspect=0.7, headroom=0.3, legend=looks)
    last_row, last_column = map(max, zip(*panels, strict=True))
    lines: dict[str, Artist] = {}
    twins: list[Axes] = []
    numbers, counts, undefined = [], [], []
    pools: list[str] = []
    layers = []
    for place, panel in panels.items():
        points = {series: series_points(series) for series in panel.series}
        for label, handle in _plot_left(axes[place], panel, points, looks).items():
            lines.setdefault(label, handle)
        axes[place].set_title(canvas.wrapped(panel.title, 1.1 * canvas.panel_width(panels)))
        if panel.right_label:
            twins.append(axes[place].twinx())
            lines |= _plot_right(twins[-1], points, looks)
            twins[-1].set_ylabel(panel.right_label if place[1] == last_column else "")
            twins[-1].tick_params(labelright=place[1] == last_column)
        left = panels.get((place[0], place[1] - 1))
        axes[place].set_xlabel(panel.x_label if place[0] == last_row else "")
        axes[place].set_ylabel("" if left and left.y_label == panel.y_label else panel.y_label)
        axes[place].tick_params(labelleft=place[1] == 0 or panel.top != 1)
        for series, curve in points.items():
            numbers.append(_numbers(place, panel, series, curve))
            counts.append(curve.images)
            pools += curve.pools
            layers.append(curve.layers)
            gaps = numbers[-1].loc[numbers[-1]["value"].isna(), "x"]
            undefined += [f"{series.label} at {x}" for x in gaps]
    limits = [limit for twin in twins for limit in twin.get_ylim()]
    for twin in twins:
        twin.set_ylim(min(limits), max(limits))
    canvas.add_legend(axes, lines)
    table = pd.concat(numbers)
    spread = canvas.spread_note(table["runs"], "Bands")
    notes = spread + canvas.image_note(counts) + pooling_note(pools)
    notes += ["Vertical lines are 95% intervals."] * ("low" in table)
    notes += block_note(layers) + canvas.undefined_note(undefined)
    return Drawing(figure, table if spread else table.drop(columns=["sd", "runs"]), notes)


def _plot_left(
    axes: Axes, panel: Curves, points: Mapping[Series, Points], looks: Looks
) -> dict[str, Artist]:
    """Draw a panel's series on the left axis, and return their handles for the legend."""
    shown = {series.label: curve for series, curve in points.items() if not series.right_axis}
    # Named points are not joined. Their x is measured too, so a line could double back and
    # suggest a trend that does not exist.
    lines = _lines(axes, shown, looks, joined=not panel.point_names)
    first = next(iter(shown.values()))
    _name_points(axes, panel.point_names, first)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set(**{f"{axis}scale": "log" for axis in panel.log_axes})
    for axis in panel.log_axes:  # the default labels are written as mathematics
        getattr(axes, f"{axis}axis").set(major_formatter="{x:g}", minor_formatter=NullFormatter())
    if panel.ticks:
        _set_ticks(axes, panel.ticks)
    if first.layers and all(curve.layers == first.layers for curve in shown.values()):
        mark_blocks(axes.xaxis, first.layers, "0.6")
    if panel.top:
        axes.set_ylim(-0.03 * panel.top, 1.03 * panel.top)
    return lines


def _lines(
    axes: Axes, curves: Mapping[str, Points], looks: Looks, joined: bool = True
) -> dict[str, Artist]:
    """Draw the curves, and return each curve's handle for the legend.

    Points are joined in the order in which they come, and are not sorted by x.
    """
    handles: dict[str, Artist] = {}
    for label, points in curves.items():
        look = dict(looks[label])
        if len(points.values) > MOST_MARKERS:
            look["marker"] = ""
        drawn = look if joined else look | {"linestyle": "", "alpha": 0.8}
        tidy = points.values.rename("value").rename_axis("x").reset_index()
        # Seaborn would join the points on either side of an undefined one.
        tidy["stretch"] = tidy["value"].isna().cumsum()
        sns.lineplot(
            tidy, x="x", y="value", units="stretch", estimator=None, sort=False, ax=axes, **drawn
        )
        if points.intervals:
            axes.vlines(
                tidy["x"], *zip(*points.intervals, strict=True), color=look["color"], alpha=0.5
            )
        if any(runs > 1 for runs in points.runs):
            low, high = (tidy["value"] + side * np.array(points.sd) for side in (-1, 1))
            axes.fill_between(tidy["x"], low, high, color=look["color"], alpha=0.2, linewidth=0)
            if len(tidy) == 1:
                axes.vlines(tidy["x"], low, high, color=look["color"], alpha=0.2, linewidth=6)
        handles[label] = Line2D([], [], **look)
    return handles


def _looks(series: Sequence[Series]) -> Looks:
    """Choose a colour, a marker and a line style for each label.

    A label looks the same in all panels, since the panels share a legend.
    """
    groups: dict[str, dict[str, None]] = {}
    for curve in (curve for curve in series if not curve.right_axis):
        groups.setdefault(curve.group or curve.label, {})[curve.label] = None
    colours = canvas.palette(groups)
    greys = dict.fromkeys(curve.label for curve in series if curve.right_axis)
    marked = {"linewidth": 1.1, "markersize": 4, "markeredgewidth": 0}
    return {
        label: {"color": colours[group], "marker": marker, "linestyle": dashes} | marked
        for group, marker in zip(groups, cycle(MARKERS), strict=False)
        for label, dashes in zip(groups[group], cycle(GROUP_DASHES), strict=False)
    } | {
        label: {"color": "0.3", "linestyle": dashes, "linewidth": 1}
        for label, dashes in zip(greys, cycle(RIGHT_AXIS_DASHES), strict=False)
    }


def _set_ticks(axes: Axes, ticks: Sequence[tuple[float, str]]) -> None:
    """Put named ticks on the x axis, and turn their names upright if they are crowded.

    The axis is logarithmic if the ticks span more than a factor of ten.
    """
    places, names = zip(*sorted(ticks), strict=True)
    is_logarithmic = 0 < 10 * places[0] < places[-1]
    axes.set_xscale("log" if is_logarithmic else "linear")
    axes.minorticks_off()
    gaps = np.diff(np.log(places) if is_logarithmic else places)
    figure = axes.get_figure(root=True)
    inches = 0.8 * axes.get_position().width * (figure.get_figwidth() if figure else 1)
    nearest = inches * (gaps.min() / gaps.sum() if len(gaps) else 1)
    needed = max(map(len, names)) * canvas.font_scaled(7) / canvas.CHARACTER_POINTS_PER_INCH
    axes.set_xticks(places, names, rotation=90 * (needed > nearest))


def _name_points(axes: Axes, names: tuple[str, ...], points: Points) -> None:
    if names:
        axes.margins(0.08, 0.12)
        for name, (x, y) in zip(names, points.values.items(), strict=True):
            axes.annotate(
                name,
                (x, y),
                (0, 5),
                textcoords="offset points",
                ha="center",
                size=canvas.font_scaled(6),
            )


def _plot_right(axes: Axes, points: Mapping[Series, Points], looks: Looks) -> dict[str, Artist]:
    """Draw a panel's series on the right axis, and return their handles for the legend.

    These series are losses. The axis is logarithmic, because an early loss can be ten times any
    later loss.
    """
    shown = {series.label: curve for series, curve in points.items() if series.right_axis}
    lines = _lines(axes, shown, looks)
    axes.set_yscale("log")
    axes.margins(y=0.1)
    axes.yaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    return lines


def _numbers(place: Place, panel: Curves, series: Series, points: Points) -> pd.DataFrame:
    return pd.DataFrame(
        canvas.panel_columns(place, panel.title)
        | {
            "series": series.label,
            "x": points.layers or points.values.index,
            **({"tick": points.values.index.map(dict(panel.ticks))} if panel.ticks else {}),
            "measure": panel.right_label if series.right_axis else panel.y_label,
            "value": points.values.to_numpy(),
            "sd": points.sd or np.nan,
            "runs": points.runs or 1,
        }
        | ({"point": panel.point_names} if panel.point_names else {})
        | dict(zip(("low", "high"), zip(*points.intervals, strict=True), strict=False))
    )

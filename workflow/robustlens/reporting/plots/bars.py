"""Draws grids of horizontal bars, with their intervals."""

import math
from collections.abc import Mapping
from itertools import groupby

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from robustlens.experiments.layouts import Bars
from robustlens.reporting.plots import canvas
from robustlens.reporting.plots.canvas import Drawing, Place
from robustlens.reporting.statistics import estimate

GAP = 0.5  # the space between two groups of bars, as a fraction of one bar's row


def draw(panels: Mapping[Place, Bars]) -> Drawing:
    """Draw a grid of bar charts that share one legend."""
    colours = canvas.palette(bar.group for panel in panels.values() for bar in panel.bars)
    width = canvas.panel_width(panels)
    aspects = [0.0] * (max(panels)[0] + 1)
    for (row, _), panel in panels.items():
        aspects[row] = max(aspects[row], height_of([bar.label for bar in panel.bars]) / width)
    figure, axes = canvas.grid(panels, aspects, headroom=0.5, legend=colours)
    figure.set_layout_engine("constrained", wspace=0.1)  # so that values stay with their panel
    numbers, counts = [], []
    for place, panel in panels.items():
        rows = []
        for bar in panel.bars:
            estimated = estimate(bar.value)
            low, high = estimated.interval or (math.nan, math.nan)
            facts = {"bar": bar.label, "group": bar.group, "low": low, "high": high}
            spread = {"value": float(estimated.value), "sd": estimated.sd, "runs": estimated.runs}
            rows.append(canvas.panel_columns(place, panel.title) | facts | spread)
            counts.append(estimated.images)
        numbers.append(pd.DataFrame(rows))
        plot(axes[place], numbers[-1], colours, 2 * (panel.top == 1), panel.top)
        axes[place].set_title(canvas.wrapped(panel.title, width))
        axes[place].set_xlabel(canvas.wrapped(panel.x_label, 0.85 * width, 8))
        left = panels.get((place[0], place[1] - 1))
        if left and [bar.label for bar in left.bars] == list(numbers[-1]["bar"]):
            axes[place].tick_params(labelleft=False)
    canvas.add_legend(axes, {group: Patch(color=colour) for group, colour in colours.items()})
    table = pd.concat(numbers)
    notes = canvas.spread_note(table["runs"], "Lines")
    if (table["low"].notna() & (table["runs"] == 1)).any():
        notes.append("A single run has a 95% interval." if notes else "Lines are 95% intervals.")
    table = table if (table["runs"] > 1).any() else table.drop(columns=["sd", "runs"])
    return Drawing(figure, table, notes + canvas.image_note(counts))


def height_of(labels: list[str]) -> float:
    """Return the height in inches that bars with these labels need for all of their text."""
    groups = [
        (_wrapped(label).count("\n") + 1, len(list(group))) for label, group in groupby(labels)
    ]
    lines_per_bar = max(lines / bars for lines, bars in groups)
    return (_places(labels)[-1] + 1.2) * canvas.font_scaled(max(11, 9.5 * lines_per_bar)) / 72


def plot(
    axes: Axes, bars: pd.DataFrame, colours: Mapping[str, str], decimals: int = 0, top: float = 100
) -> None:
    """Draw a bar for each row of `bars`, from the top down.

    `bars` has the columns `bar`, `group`, `low`, `high` and `value`. Neighbouring bars with the
    same name share one label. The values are printed to the right of the axes.
    """
    rows = _places(list(bars["bar"]))
    sns.barplot(
        bars.assign(row=rows),
        x="value",
        y="row",
        hue="group",
        orient="y",
        native_scale=True,
        palette=dict(colours),
        saturation=1,
        dodge=False,
        errorbar=None,
        legend=False,
        ax=axes,
    )
    axes.hlines(rows, bars["low"], bars["high"], color="black", linewidth=0.7)
    for row, value in zip(rows, bars["value"], strict=True):
        text, place = f"{value:.{decimals}f}", ("axes fraction", "data")
        axes.annotate(
            text, (1, row), (3, 0), place, "offset points", va="center", size=canvas.font_scaled(7)
        )
    labelled_rows = [
        (label, [row for _, row in group])
        for label, group in groupby(zip(bars["bar"], rows, strict=True), lambda pair: pair[0])
    ]
    axes.set_yticks(
        [np.mean(group_rows) for _, group_rows in labelled_rows],
        [_wrapped(label) for label, _ in labelled_rows],
    )
    axes.set(xlim=(0, top), xticks=np.linspace(0, top, 3), ylim=(rows[-1] + 0.6, -0.6), ylabel="")
    axes.set_xticks(np.linspace(0, top, 11), minor=True)
    axes.xaxis.set_major_formatter("{x:g}")


def _places(labels: list[str]) -> list[float]:
    """Return each bar's position on the y axis, with gaps between groups that share a label."""
    groups = [number for number, (_, members) in enumerate(groupby(labels)) for _ in members]
    gap = GAP if groups[-1] + 1 < len(labels) else 0
    return [row + gap * group for row, group in enumerate(groups)]


def _wrapped(label: str) -> str:
    return canvas.wrapped(label, 0.36 * canvas.page_width())

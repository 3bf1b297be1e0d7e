"""Grids of horizontal bars in percent, with their intervals."""

import math
from collections.abc import Mapping

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from robustlens.experiments.layouts import Bars
from robustlens.reporting.plots import canvas
from robustlens.reporting.plots.canvas import Drawing, Place
from robustlens.reporting.statistics import estimate


def draw(panels: Mapping[Place, Bars]) -> Drawing:
    figure, axes = canvas.grid(panels, aspect=0.85, headroom=0.4, legend=True)
    colours = canvas.palette(bar.group for panel in panels.values() for bar in panel.bars)
    numbers, counts = [], []
    for place, panel in panels.items():
        rows = []
        for bar in panel.bars:
            found = estimate(bar.value)
            low, high = found.interval or (math.nan, math.nan)
            facts = {"bar": bar.label, "group": bar.group, "low": low, "high": high}
            rows.append(canvas.locate(place, panel.title) | facts | {"value": float(found.value)})
            counts.append(found.images)
        numbers.append(pd.DataFrame(rows))
        plot(axes[place], numbers[-1], colours)
        axes[place].set(title=panel.title, xlabel=panel.x_label)
        left = panels.get((place[0], place[1] - 1))
        if left and [bar.label for bar in left.bars] == list(numbers[-1]["bar"]):
            axes[place].tick_params(labelleft=False)
    canvas.add_legend(axes, {group: Patch(color=colour) for group, colour in colours.items()})
    return Drawing(figure, pd.concat(numbers), canvas.image_note(counts))


def plot(axes: Axes, bars: pd.DataFrame, colours: Mapping[str, str], decimals: int = 0) -> None:
    """A bar for each row of `bar`, `group`, `low`, `high` and `value`, from the top down."""
    rows = range(len(bars))
    sns.barplot(
        bars.assign(row=rows),
        x="value",
        y="row",
        hue="group",
        orient="y",
        palette=dict(colours),
        saturation=1,
        dodge=False,
        errorbar=None,
        legend=False,
        ax=axes,
    )
    axes.hlines(rows, bars["low"], bars["high"], color="black", linewidth=0.7)
    for row, value in enumerate(bars["value"]):
        axes.annotate(f"{value:.{decimals}f}", (112, row), ha="right", va="center", fontsize=7)
    axes.set_yticks(rows, list(bars["bar"]))
    axes.set(xlim=(0, 114), xticks=range(0, 101, 25), ylim=(len(bars) - 0.4, -0.6), ylabel="")

"""Draws the figures of the library's results, from numbers in memory and on the caller's axes."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullFormatter
from numpy.typing import NDArray

from robustlens.reporting.plots import bars, canvas
from robustlens.reporting.plots.blocks import mark_blocks
from robustlens.reporting.plots.heatmaps import named_colormap

MOST_TICKS = 20


def accuracy_bars(axes: Axes, frame: pd.DataFrame, labels: list[str]) -> None:
    """Draw a bar for each row of accuracies, with its interval."""
    tidy = frame.assign(bar=labels, group="all", value=frame["accuracy"])
    bars.plot(axes, tidy, canvas.palette(["all"]), decimals=1)
    axes.set_xlabel("Accuracy (%)")


def robust_shares(
    axes: Axes, robust: NDArray[np.bool_], labels: NDArray[Any], colormap: str
) -> None:
    """Draw a heatmap of the percentage of each class's images in which each channel is robust."""
    shares = 100 * pd.DataFrame(robust).groupby(labels).mean()
    shown = axes.imshow(
        shares, named_colormap(colormap), vmin=0, vmax=100, aspect="auto", interpolation="none"
    )
    ticks = np.arange(0, len(shares), 1 + (len(shares) - 1) // MOST_TICKS)
    axes.set_yticks(ticks, [str(label) for label in shares.index[ticks]])
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.set(xlabel="Channel", ylabel="Class")
    axes.figure.colorbar(shown, ax=axes, label="Images in which it is robust (%)", pad=0.02)


def layer_sizes(axes: Axes, frame: pd.DataFrame) -> None:
    """Draw the number of values in each layer's output, on a logarithmic axis."""
    axes.bar(np.arange(len(frame)), frame["values"], color=canvas.palette(["all"])["all"], log=True)
    axes.set(xlabel="Layers", ylabel="Values per image")
    axes.yaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
    mark_blocks(axes.xaxis, list(frame["layer"]), "0.6")


def learning_curves(axes: Axes, curves: pd.DataFrame, measure: str) -> None:
    """Draw metrics against the epoch.

    `curves` has a row for each epoch, and a column for each curve.
    """
    sns.lineplot(
        curves,
        palette=canvas.palette(curves.columns),
        dashes=False,
        marker="o",
        markersize=4,
        ax=axes,
    )
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.set(xlabel="Epoch", ylabel=measure)


def accuracy_grid(axes: Axes, table: pd.DataFrame, colormap: str) -> None:
    """Draw a table of accuracies in percent as a heatmap, with the value in each cell."""
    bar = {"label": "Accuracy (%)", "pad": 0.02}
    colours = named_colormap(colormap)
    sns.heatmap(table, vmin=0, vmax=100, cmap=colours, annot=True, fmt=".1f", cbar_kws=bar, ax=axes)
    axes.set(xlabel=str(table.columns.name).capitalize(), ylabel=str(table.index.name).capitalize())
    axes.tick_params(axis="y", rotation=0)

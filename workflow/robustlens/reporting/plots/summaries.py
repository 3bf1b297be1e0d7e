"""The figures of the library's results, drawn from numbers in memory."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter
from numpy.typing import NDArray

from robustlens.reporting.plots import bars, canvas
from robustlens.reporting.plots.heatmaps import colours_of

MOST_TICKS = 20


def accuracy_bars(frame: pd.DataFrame) -> Figure:
    figure = Figure((canvas.PAGE_WIDTH, 1.1 + 0.35 * len(frame)), layout="constrained")
    axes = figure.add_subplot()
    labels = (frame["attack"] + "\n" + frame["settings"].str.partition(" ")[0]).str.strip()
    tidy = frame.assign(bar=labels, group="all", value=frame["accuracy"])
    bars.plot(axes, tidy, canvas.palette(["all"]), decimals=1)
    axes.set_xlabel("Accuracy (%)")
    canvas.caption(figure, "Accuracy by attack", f"Images: {frame['images'][0]:,}. 95% intervals.")
    return figure


def robust_shares(
    robust: NDArray[np.bool_], labels: NDArray[Any], layer: str, colormap: str
) -> Figure:
    shares = 100 * pd.DataFrame(robust).groupby(labels).mean()
    figure = Figure((canvas.PAGE_WIDTH, 3), layout="constrained")
    axes = figure.add_subplot()
    shown = axes.imshow(
        shares, colours_of(colormap), vmin=0, vmax=100, aspect="auto", interpolation="none"
    )
    ticks = np.arange(0, len(shares), 1 + (len(shares) - 1) // MOST_TICKS)
    axes.set_yticks(ticks, [str(label) for label in shares.index[ticks]])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Channel", ylabel="Class")
    figure.colorbar(shown, label="Images in which it is robust (%)", pad=0.02)
    footer = (
        f"Images: {len(labels):,}. Each mask is fitted to its image's label, and so reveals it."
    )
    canvas.caption(figure, f"Robust channels of {layer}", footer)
    return figure


def layer_sizes(frame: pd.DataFrame) -> Figure:
    figure = Figure((canvas.PAGE_WIDTH, 2.6), layout="constrained")
    axes = figure.add_subplot()
    axes.bar(np.arange(len(frame)), frame["values"], color=canvas.COLOURS[0], log=True)
    axes.set(xlabel="Layers", ylabel="Values per image")
    axes.yaxis.set(major_formatter="{x:,.0f}", minor_formatter=NullFormatter())
    canvas.mark_blocks(axes.xaxis, list(frame["layer"]), "0.6")
    canvas.caption(figure, "The size of each layer's output", "In the order of their calls.")
    return figure

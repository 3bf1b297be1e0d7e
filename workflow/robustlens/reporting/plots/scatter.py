"""Draws grids of embedded points, coloured by class."""

from collections.abc import Mapping
from typing import Any

import matplotlib
import pandas as pd
import seaborn as sns
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from robustlens.datasets.images import class_names
from robustlens.experiments.layouts import Scatter
from robustlens.reporting.plots import canvas
from robustlens.reporting.plots.canvas import Drawing, Place
from robustlens.storage import open_hdf5

MOST_CLASSES = 10  # The legend names the classes only if there are no more than this.


def draw(panels: Mapping[Place, Scatter]) -> Drawing:
    """Draw a grid of scatter plots from stored embeddings."""
    with open_hdf5(next(iter(panels.values())).dataset.path) as dataset:
        names = list(dataset.attrs["classes"][:MOST_CLASSES])
    figure, axes = canvas.grid(panels, aspect=1, headroom=0, legend=names)
    numbers = []
    legend: dict[str, tuple[float, float, float, float]] = {}
    for place, panel in panels.items():
        with open_hdf5(panel.source.path) as file, open_hdf5(panel.dataset.path) as dataset:
            (x, y), labels = file[panel.part]["points"][:].T, file[panel.part]["labels"][:]
            ids, classes = file["ids"][:], class_names(dataset, labels)
        colours = matplotlib.colormaps["tab10" if len(classes) <= 10 else "turbo"]
        colours = colours.resampled(max(len(classes), 10))
        legend |= {classes[label]: colours(label) for label in sorted(set(labels))}
        facts = {"part": panel.part, "image": ids, "label": classes[labels], "x": x, "y": y}
        numbers.append(pd.DataFrame(canvas.panel_columns(place, panel.title) | facts))
        dot: dict[str, Any] = {"s": min(8, 2500 / len(x)), "linewidth": 0, "legend": False}
        sns.scatterplot(
            numbers[-1], x="x", y="y", hue="label", palette=legend, ax=axes[place], **dot
        )
        axes[place].set(xticks=[], yticks=[], xlabel="", box_aspect=1)
        axes[place].set(title="" if place[0] else panel.title, ylabel="" if place[1] else panel.row)
    dots = {
        name: Line2D([], [], color=colour, marker="o", markersize=4, linestyle="")
        for name, colour in legend.items()
    }
    canvas.add_legend(
        axes, dots if len(dots) <= MOST_CLASSES else {"Coloured by class": Patch(visible=False)}
    )
    return Drawing(figure, pd.concat(numbers), canvas.image_note([len(ids)]))

"""Grids of horizontal bars in percent, with their intervals."""

from collections.abc import Mapping

import pandas as pd

from robustlens.figures import canvas
from robustlens.figures.canvas import Drawing, Place
from robustlens.figures.statistics import estimate
from robustlens.layouts import Bars


def draw(panels: Mapping[Place, Bars]) -> Drawing:
    figure, axes = canvas.grid(panels, aspect=0.85, headroom=0.4, legend=True)
    numbers, counts, handles = [], [], {}
    for place, panel in panels.items():
        groups, tile = list(dict.fromkeys(bar.group for bar in panel.bars)), axes[place]
        for row, bar in enumerate(panel.bars):
            found = estimate(bar.value)
            value = float(found.value)
            low, high = found.interval or (None, None)
            handles[bar.group] = tile.barh(
                row, value, color=canvas.COLOURS[groups.index(bar.group)]
            )
            if low is not None and high is not None:
                tile.hlines(row, low, high, color="black", linewidth=0.7)
            tile.annotate(f"{value:.0f}", (112, row), ha="right", va="center", fontsize=7)
            facts = {"bar": bar.label, "group": bar.group, "low": low, "high": high, "value": value}
            numbers.append(canvas.locate(place, panel.title) | facts)
            counts.append(found.images)
        labels, left = [bar.label for bar in panel.bars], panels.get((place[0], place[1] - 1))
        if left and labels == [bar.label for bar in left.bars]:
            labels = [""] * len(labels)
        tile.set_yticks(range(len(labels)), labels)
        tile.set(title=panel.title, xlabel=panel.x_label, xlim=(0, 114), xticks=range(0, 101, 25))
        tile.set_ylim(len(labels) - 0.4, -0.6)
    canvas.add_legend(axes, handles)
    return Drawing(figure, pd.DataFrame(numbers), canvas.image_note(counts))

"""Grids of heatmaps, with the origin at the bottom left and one colour bar for each measure."""

import re
from collections.abc import Iterator, Mapping

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from robustlens.errors import unknown_name
from robustlens.experiments.layouts import Heatmap
from robustlens.reporting.notes import baseline_note, pooling_note
from robustlens.reporting.plots import canvas
from robustlens.reporting.plots.blocks import block_note, mark_blocks
from robustlens.reporting.plots.canvas import Drawing, Place
from robustlens.reporting.tidy import Cells, heatmap_cells
from robustlens.similarity import MeasureKind
from robustlens.similarity.gram import Floats

UNDEFINED_COLOUR = "0.6"
BOUNDARY_COLOUR = "#00b8d4"
LUMINANCE = np.array([0.299, 0.587, 0.114])  # of red, green and blue
POINTS_PER_CELL_INCH = 22  # the size of text at which ".85" fits a cell, beside the panel's labels
SMALLEST_TEXT = 4  # points


def draw(panels: Mapping[Place, Heatmap], colormap: str) -> Drawing:
    cells = {place: heatmap_cells(panel) for place, panel in panels.items()}
    numbers = pd.concat(_numbers(place, panels[place], cells[place]) for place in panels)
    notes = canvas.image_note(found.images for found in cells.values())
    notes += [
        f"Cells are means over {one} seeds." for one in {p.runs for p in panels.values()} - {1}
    ]
    frames = (cells[place].frame for place, panel in panels.items() if panel.along == "layer")
    notes += block_note(list(layers) for frame in frames for layers in frame.axes)
    notes += pooling_note(pool for found in cells.values() for pool in found.pools)
    for measure in dict.fromkeys(found.measure for found in cells.values()):
        baselines = (found.baseline for found in cells.values() if found.measure == measure)
        notes += baseline_note(baselines, measure)
    notes += canvas.undefined_note(
        name for place in panels for name in _undefined(panels[place], cells[place].frame)
    )
    return Drawing(_figure(panels, cells, colormap), numbers, notes)


def single_heatmap(
    axes: Axes, frame: pd.DataFrame, metric: MeasureKind, colormap: str, names: tuple[str, str]
) -> None:
    place, cells = (0, 0), Cells(frame, metric.axis_label, metric.highest, lowest=metric.lowest)
    _fill({place: axes}, {place: Heatmap((), *names)}, {place: cells}, colormap)


def colours_of(colormap: str) -> Colormap:
    if colormap not in matplotlib.colormaps:
        raise unknown_name("colormap", colormap, matplotlib.colormaps)
    return matplotlib.colormaps[colormap].with_extremes(bad=UNDEFINED_COLOUR)


def _figure(panels: Mapping[Place, Heatmap], cells: Mapping[Place, Cells], colormap: str) -> Figure:
    width = canvas.panel_width(panels)
    titles = {place: canvas.wrapped(panel.title, width) for place, panel in panels.items()}
    below = (_axis_name(one, one.columns, width).count("\n") for one in panels.values())
    lines = max(len(one.splitlines()) for one in titles.values()) + max(below)
    figure, axes = canvas.grid(panels, 1, 0.16 * lines)
    for place, title in titles.items():
        axes[place].set_title(title)
    _fill(axes, panels, cells, colormap)
    return figure


def _fill(
    axes: Mapping[Place, Axes],
    panels: Mapping[Place, Heatmap],
    cells: Mapping[Place, Cells],
    colormap: str,
) -> None:
    colours, width = colours_of(colormap), canvas.panel_width(panels)
    for measure in dict.fromkeys(found.measure for found in cells.values()):
        shown = {place: found for place, found in cells.items() if found.measure == measure}
        top = max(found.highest or found.frame.fillna(0).max().max() for found in shown.values())
        # A user's own measure has no known range, and may well be negative.
        lows = (
            one.frame.fillna(0).min().min()
            for one in shown.values()
            if one.lowest or not one.highest
        )
        bottom = min([0, *lows])
        if all(panels[place].zoomed for place in shown):
            bottom = min(
                np.floor(10 * one.frame.fillna(top).min().min()) / 10 for one in shown.values()
            )
        scale = Normalize(min(bottom, 0.9 * top), top or 1)
        for place, found in shown.items():
            axes[place].imshow(
                found.frame, colours, scale, origin="lower", aspect="auto", interpolation="none"
            )
            _write_values(axes[place], found.frame, colours(scale(found.frame.to_numpy())), width)
        spanned = [axes[place] for place in shown]
        aspect = 20 * len({row for row, _ in shown}) ** 0.5
        bar = ScalarMappable(scale, colours)
        spanned[0].figure.colorbar(
            bar,
            ax=spanned,
            label=canvas.wrapped(measure, max(width, 2), 8),
            aspect=aspect,
            pad=0.02,
        )
    for place, panel in panels.items():
        axes[place].set_box_aspect(1)
        _label_axis(axes[place].yaxis, panel, panel.rows, cells[place].frame.index, width)
        _label_axis(axes[place].xaxis, panel, panel.columns, cells[place].frame.columns, width)
    _drop_repeats({place: one.yaxis for place, one in axes.items()}, towards=(0, -1))
    _drop_repeats({place: one.xaxis for place, one in axes.items()}, towards=(1, 0))


def _write_values(axes: Axes, frame: pd.DataFrame, colours: Floats, inches: float) -> None:
    """In each cell of a grid that has room for them, as ".85", in black or white."""
    inches = min(inches, 1.3 * axes.bbox.width / axes.figure.dpi)  # A user's axes may be narrower.
    size = min(canvas.points(7), POINTS_PER_CELL_INCH * inches / max(frame.shape))
    if size < canvas.points(SMALLEST_TEXT) or frame.abs().max().max() >= 10:
        return
    is_light = colours[..., :3] @ LUMINANCE > 0.5
    for (row, column), value in np.ndenumerate(frame.to_numpy()):
        if np.isfinite(value):
            text = re.sub(r"^(-?)0|\.00$", r"\1", f"{value:.2f}") if round(value, 2) else "0"
            colour = "black" if is_light[row, column] else "white"
            axes.text(column, row, text, color=colour, size=size, ha="center", va="center")


def _drop_repeats(axes: Mapping[Place, Axis], towards: Place) -> None:
    """Keep only the outer labels, if every inner one says the same as its neighbour."""
    neighbours = {
        axis: axes[row + towards[0], column + towards[1]]
        for (row, column), axis in axes.items()
        if (row + towards[0], column + towards[1]) in axes
    }

    def ticks(axis: Axis) -> list[str]:
        return [label.get_text() for label in axis.get_ticklabels()]

    if all(ticks(one) == ticks(other) for one, other in neighbours.items()):
        for axis in neighbours:
            axis.set_tick_params(label1On=False)
    if all(one.get_label_text() == other.get_label_text() for one, other in neighbours.items()):
        for axis in neighbours:
            axis.set_label_text("")


def _axis_name(panel: Heatmap, name: str, inches: float) -> str:
    if panel.along != "layer":
        return name
    gap = "\n" if "ε" in name else " "
    return canvas.wrapped(f"{name}{gap}layers" if name else "Layers", 1.15 * inches, 8)


def _label_axis(axis: Axis, panel: Heatmap, name: str, ticks: pd.Index, inches: float) -> None:
    axis.set_label_text(_axis_name(panel, name, inches))
    if panel.along == "layer":
        mark_blocks(axis, list(ticks), BOUNDARY_COLOUR)
    elif panel.along == "member":
        upright = isinstance(axis, XAxis) and max(map(len, ticks)) > 2
        axis.set_ticks(range(len(ticks)), list(ticks), rotation=90 * upright)
    else:
        epochs = MaxNLocator(5, integer=True).tick_values(ticks[0], ticks[-1])
        shown = np.flatnonzero(ticks.isin(epochs))
        axis.set_ticks(shown, [str(epoch) for epoch in ticks[shown]])


def _undefined(panel: Heatmap, frame: pd.DataFrame) -> Iterator[str]:
    for name, side in ((panel.rows, frame), (panel.columns, frame.T)):
        for tick in side.index[side.isna().all(axis=1)]:
            owner = " ".join(f"{panel.title} {name}".split())
            yield f"{tick} ({owner})"


def _numbers(place: Place, panel: Heatmap, cells: Cells) -> pd.DataFrame:
    rows, columns = np.indices(cells.frame.shape).reshape(2, -1)
    return pd.DataFrame(
        canvas.locate(place, panel.title)
        | {
            "y_axis": panel.rows,
            "x_axis": panel.columns,
            "y": cells.frame.index[rows],
            "x": cells.frame.columns[columns],
            "measure": cells.measure,
            "value": cells.frame.to_numpy().ravel(),
        }
        | ({} if cells.baseline is None else {"baseline": cells.baseline.ravel()})
        | ({} if cells.sd is None else {"sd": cells.sd.ravel(), "runs": panel.runs})
    )

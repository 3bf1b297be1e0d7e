"""Draws grids of heatmaps, with the origin at the bottom left and a colour bar for each measure."""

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
# The font size at which ".85" fits a cell one inch wide, allowing for the panel's labels.
POINTS_PER_CELL_INCH = 22
SMALLEST_TEXT = 4  # points


def draw(panels: Mapping[Place, Heatmap], colormap: str) -> Drawing:
    """Draw a grid of heatmaps from stored comparisons."""
    cells = {place: heatmap_cells(panel) for place, panel in panels.items()}
    numbers = pd.concat(_numbers(place, panels[place], cells[place]) for place in panels)
    notes = canvas.image_note(heatmap.images for heatmap in cells.values())
    notes += [
        f"Cells are means over {runs} seeds."
        for runs in {panel.runs for panel in panels.values()} - {1}
    ]
    frames = (cells[place].frame for place, panel in panels.items() if panel.along == "layer")
    notes += block_note(list(layers) for frame in frames for layers in frame.axes)
    notes += pooling_note(pool for heatmap in cells.values() for pool in heatmap.pools)
    for measure in dict.fromkeys(heatmap.measure for heatmap in cells.values()):
        baselines = (heatmap.baseline for heatmap in cells.values() if heatmap.measure == measure)
        notes += baseline_note(baselines, measure)
    notes += canvas.undefined_note(
        name for place in panels for name in _undefined(panels[place], cells[place].frame)
    )
    return Drawing(_figure(panels, cells, colormap), numbers, notes)


def single_heatmap(
    axes: Axes, frame: pd.DataFrame, metric: MeasureKind, colormap: str, names: tuple[str, str]
) -> None:
    """Draw one matrix of layers by layers on `axes`. `names` label its rows and its columns."""
    place, cells = (0, 0), Cells(frame, metric.axis_label, metric.highest, lowest=metric.lowest)
    _fill({place: axes}, {place: Heatmap((), *names)}, {place: cells}, colormap)


def named_colormap(colormap: str) -> Colormap:
    """Return the colormap of that name, with grey for undefined values."""
    if colormap not in matplotlib.colormaps:
        raise unknown_name("colormap", colormap, matplotlib.colormaps)
    return matplotlib.colormaps[colormap].with_extremes(bad=UNDEFINED_COLOUR)


def _figure(panels: Mapping[Place, Heatmap], cells: Mapping[Place, Cells], colormap: str) -> Figure:
    width = canvas.panel_width(panels)
    titles = {place: canvas.wrapped(panel.title, width) for place, panel in panels.items()}
    below = (_axis_name(panel, panel.columns, width).count("\n") for panel in panels.values())
    lines = max(len(title.splitlines()) for title in titles.values()) + max(below)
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
    """Draw the cells and labels of all panels. Panels of one measure share a colour scale."""
    colours, width = named_colormap(colormap), canvas.panel_width(panels)
    for measure in dict.fromkeys(heatmap.measure for heatmap in cells.values()):
        shown = {place: heatmap for place, heatmap in cells.items() if heatmap.measure == measure}
        top = max(
            heatmap.highest or heatmap.frame.fillna(0).max().max() for heatmap in shown.values()
        )
        # A user's own measure has no known range, and may well be negative.
        lows = (
            heatmap.frame.fillna(0).min().min()
            for heatmap in shown.values()
            if heatmap.lowest or not heatmap.highest
        )
        bottom = min([0, *lows])
        if all(panels[place].zoomed for place in shown):
            bottom = min(
                np.floor(10 * heatmap.frame.fillna(top).min().min()) / 10
                for heatmap in shown.values()
            )
        scale = Normalize(min(bottom, 0.9 * top), top or 1)
        for place, heatmap in shown.items():
            axes[place].imshow(
                heatmap.frame, colours, scale, origin="lower", aspect="auto", interpolation="none"
            )
            _write_values(
                axes[place], heatmap.frame, colours(scale(heatmap.frame.to_numpy())), width
            )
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
    _drop_repeats({place: panel_axes.yaxis for place, panel_axes in axes.items()}, towards=(0, -1))
    _drop_repeats({place: panel_axes.xaxis for place, panel_axes in axes.items()}, towards=(1, 0))


def _write_values(axes: Axes, frame: pd.DataFrame, colours: Floats, inches: float) -> None:
    """Print each cell's value, as in ".85", in black or white, if the cells have room for it."""
    inches = min(inches, 1.3 * axes.bbox.width / axes.figure.dpi)  # A user's axes may be narrower.
    size = min(canvas.font_scaled(7), POINTS_PER_CELL_INCH * inches / max(frame.shape))
    if size < canvas.font_scaled(SMALLEST_TEXT) or frame.abs().max().max() >= 10:
        return
    is_light = colours[..., :3] @ LUMINANCE > 0.5
    for (row, column), value in np.ndenumerate(frame.to_numpy()):
        if np.isfinite(value):
            text = re.sub(r"^(-?)0|\.00$", r"\1", f"{value:.2f}") if round(value, 2) else "0"
            colour = "black" if is_light[row, column] else "white"
            axes.text(column, row, text, color=colour, size=size, ha="center", va="center")


def _drop_repeats(axes: Mapping[Place, Axis], towards: Place) -> None:
    """Keep only the outer labels of a grid, if every inner label repeats its neighbour's.

    `towards` is the step in rows and columns from a panel to that neighbour.
    """
    neighbours = {
        axis: axes[row + towards[0], column + towards[1]]
        for (row, column), axis in axes.items()
        if (row + towards[0], column + towards[1]) in axes
    }

    def ticks(axis: Axis) -> list[str]:
        return [label.get_text() for label in axis.get_ticklabels()]

    if all(ticks(axis) == ticks(neighbour) for axis, neighbour in neighbours.items()):
        for axis in neighbours:
            axis.set_tick_params(label1On=False)
    if all(
        axis.get_label_text() == neighbour.get_label_text()
        for axis, neighbour in neighbours.items()
    ):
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
    """Yield the name of each row or column whose cells are all undefined."""
    for name, side in ((panel.rows, frame), (panel.columns, frame.T)):
        for tick in side.index[side.isna().all(axis=1)]:
            owner = " ".join(f"{panel.title} {name}".split())
            yield f"{tick} ({owner})"


def _numbers(place: Place, panel: Heatmap, cells: Cells) -> pd.DataFrame:
    rows, columns = np.indices(cells.frame.shape).reshape(2, -1)
    return pd.DataFrame(
        canvas.panel_columns(place, panel.title)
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

"""Provides what all kinds of plot share: the page, its style, the grid of axes and the footer."""

import math
import re
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Any, TypeVar

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox, blended_transform_factory

from robustlens.experiments.layouts import Style
from robustlens.storage import atomic

PAGE_WIDTH = 5.5  # inches: the column of a NeurIPS paper, so that nothing has to be shrunk
CHARACTER_POINTS_PER_INCH = 120  # An inch holds about 15 characters of 8 points.
MARGIN = 1.0  # inches beside the panels, for their labels and a colour bar
PNG_DPI = 200
NO_BREAK = "\N{NO-BREAK SPACE}"
# Matches a sentence of the footer that states a setting, such as "Epochs: 100."
FACT = r"(?:^|(?<=\. ))(?:Scale|Data|Networks|Epochs|Seeds|ε|β|Test images|Pooling): .*?\.(?= |$)"
# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#000000")
STYLE: dict[Any, Any] = {
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.linewidth": 0.5,
    "figure.titleweight": "bold",
    "legend.frameon": False,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "xtick.major.pad": 1.5,
    "ytick.major.pad": 1.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a name stays text
}
# Font sizes in points, for a style whose `font_size` is 8. They scale with it.
SIZES = {"font.size": 8, "figure.titlesize": 9} | dict.fromkeys(
    ("axes.titlesize", "legend.fontsize", "xtick.labelsize", "ytick.labelsize"), 7
)
_style: ContextVar[Style] = ContextVar("style")

Panel = TypeVar("Panel")
Place = tuple[int, int]  # row and column, from the top left
LEGEND = (-1, 0)  # the key of the legend's row among the axes that `grid` returns


@dataclass(frozen=True)
class Drawing:
    """A `Drawing` holds a figure, the numbers that it plots, and sentences for its footer."""

    figure: Figure
    numbers: pd.DataFrame
    notes: Sequence[str] = ()


def panels_by_place(rows: Sequence[Sequence[object]], kind: type[Panel]) -> dict[Place, Panel]:
    """Return the panels of type `kind`, each under its row and column in the grid."""
    return {
        (row, column): panel
        for row, panels in enumerate(rows)
        for column, panel in enumerate(panels)
        if isinstance(panel, kind)
    }


@contextmanager
def styled(style: Style, only_colours: bool = False) -> Iterator[None]:
    """Apply `style` to everything that is drawn within this context.

    With `only_colours`, text keeps the sizes of the caller's own figure.
    """
    if only_colours:
        style = replace(style, font_size=matplotlib.rcParams["font.size"])
    sizes = {key: size * style.font_size / 8 for key, size in SIZES.items()}
    changes: dict[Any, Any] = {"text.parse_math": False} if only_colours else STYLE | sizes
    token = _style.set(style)
    try:
        with matplotlib.rc_context(changes):
            yield
    finally:
        _style.reset(token)


def font_scaled(size: float) -> float:
    """Scale a size that was chosen for 8-point text to the current style's font size."""
    return size * _current().font_size / 8


def page_width() -> float:
    """Return the width in inches that the current style asks for, or else the default width."""
    return _current().width or PAGE_WIDTH


def wrapped(text: str, inches: float, size: float = 7) -> str:
    """Break text into lines that fit within `inches`.

    `size` is the text's size in points, before it is scaled to the current style.
    """
    room = max(int(inches * CHARACTER_POINTS_PER_INCH / font_scaled(size)), 6)
    lines = (textwrap.fill(line, room, break_on_hyphens=False) for line in text.splitlines())
    return "\n".join(lines)


def _current() -> Style:
    return _style.get(Style())


def panel_width(places: Iterable[Place]) -> float:
    """Return the width in inches of each panel in a grid with these places."""
    columns = max(column for _, column in places) + 1
    width = (page_width() - font_scaled(MARGIN)) / columns
    return width if _current().width else min(width, 3.2)


def grid(
    places: Iterable[Place],
    aspect: float | Sequence[float],
    headroom: float,
    legend: Collection[str] = (),
) -> tuple[Figure, dict[Place, Axes]]:
    """Create a figure with axes at each of `places`, and with a row for the legend if it has one.

    `aspect` is a panel's height divided by its width: one number for all rows, or one for each row.
    `headroom` is the height in inches that a panel's text adds. `legend` lists the legend's labels.
    """
    places = list(places)
    rows, columns = (max(indices) + 1 for indices in zip(*places, strict=True))
    width = panel_width(places)
    figure_width = _current().width or width * columns + font_scaled(MARGIN)
    legend_height = (
        math.ceil(len(legend) / _legend_columns(legend, figure_width)) * font_scaled(11) / 72
    )
    heights = [
        width * ratio for ratio in (aspect if isinstance(aspect, Sequence) else [aspect] * rows)
    ]
    height = sum(heights) + font_scaled(headroom) * rows + font_scaled(0.45) + legend_height
    figure = Figure((figure_width, height), layout="constrained" if legend else "compressed")
    heights += [legend_height] * bool(legend)
    cells = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    axes = {place: figure.add_subplot(cells[place]) for place in places}
    if legend:  # The legend gets its own row, since an outside legend would cover the footer.
        axes[LEGEND] = figure.add_subplot(cells[-1, :])
        axes[LEGEND].set_axis_off()
    return figure, axes


def palette(names: Iterable[str]) -> dict[str, str]:
    """Give each distinct name a colour.

    Pass the names of all panels at once, since the panels share a legend.
    """
    return dict(zip(dict.fromkeys(names), cycle(_current().colours or COLOURS), strict=False))


def add_legend(axes: Mapping[Place, Axes], handles: Mapping[str, Any]) -> None:
    """Draw the legend in the row that `grid` kept for it.

    The legend is centred on the figure and not on that row, because it may need the whole width.
    """
    row = axes[LEGEND]
    figure = row.get_figure(root=True)
    assert figure is not None
    legend = row.legend(
        list(handles.values()),
        [wrapped(name, figure.get_figwidth() - 0.6) for name in handles],
        loc="center",
        bbox_to_anchor=(0.5, 0.5),
        bbox_transform=blended_transform_factory(figure.transFigure, row.transAxes),
        ncols=_legend_columns(handles, figure.get_figwidth()),
        borderpad=0,
        columnspacing=1.2,
    )
    legend.set_in_layout(False)


def _legend_columns(names: Collection[str], inches: float) -> int:
    widest = font_scaled(7) * (max(map(len, names), default=0) + 7) / CHARACTER_POINTS_PER_INCH
    return min(max(int(inches / widest), 1), 5)


def caption(figure: Figure, title: str, footer: str) -> None:
    """Add the title and the footer, if the style shows them.

    The figure grows by the height that they need, so that its panels keep their size.
    """
    width, style, added = figure.get_figwidth(), _current(), 0.0
    if style.titled and title:
        figure.suptitle(text := wrapped(title, width, 10.5))
        added += 0.1 + len(text.splitlines()) * font_scaled(11) / 72
    if style.footer and footer:
        text = wrapped(_unbreakable(footer), width, 6.8).replace(NO_BREAK, " ")
        figure.supxlabel(text, fontsize=font_scaled(6.5), color="0.25")
        added += 0.1 + len(text.splitlines()) * font_scaled(8) / 72
    figure.set_figheight(figure.get_figheight() + added)
    figure.draw_without_rendering()  # A layout of square panels takes two rounds to settle.


def _unbreakable(footer: str) -> str:
    """Insert no-break spaces, so that a fact in the footer wraps only between its values.

    An example of a fact is "Networks: Dropout WRN-16-1, VGG-16."
    """

    def glued(fact: re.Match[str]) -> str:
        return re.sub(r"(?<![,;]) ", NO_BREAK, fact[0])

    return re.sub(FACT, glued, footer)


def save(figure: Figure, path: Path) -> None:
    """Save the figure atomically, in the format that the suffix of `path` names, or else as PNG."""
    kind = path.suffix[1:].lower() or "png"
    # Without a date, the same numbers give the same bytes.
    options: dict[str, Any] = {"metadata": {"CreationDate": None}} if kind == "pdf" else {}
    with atomic(path) as scratch:
        figure.savefig(scratch, format=kind, dpi=PNG_DPI, bbox_inches=_bounds(figure), **options)


def _bounds(figure: Figure) -> Any:
    """Return the box to save, which is trimmed to what is drawn.

    If the style asks for a width, the box keeps that width exactly.
    """
    figure.draw_without_rendering()
    legends = [legend for axes in figure.axes if (legend := axes.get_legend())]
    shown = [*figure.get_default_bbox_extra_artists(), *legends]
    drawn = figure.get_tightbbox(bbox_extra_artists=shown).padded(0.03)
    left, right = (0, figure.get_figwidth()) if _current().width else (drawn.x0, drawn.x1)
    return Bbox.from_extents(left, drawn.y0, right, drawn.y1)


def image_note(counts: Iterable[int | None]) -> list[str]:
    """Return a sentence that gives the numbers of test images, or an empty list."""
    listed = ", ".join(f"{count:,}" for count in sorted(set(filter(None, counts))))
    return [f"Test images: {listed}."] if listed else []


def spread_note(runs: Iterable[int], drawn_as: str) -> list[str]:
    """Return a sentence that explains the error bars or bands over seeds, or an empty list."""
    counts = " or ".join(map(str, sorted({count for count in runs if count > 1})))
    return [f"{drawn_as} span one standard deviation over {counts} seeds."] if counts else []


def undefined_note(names: Iterable[str]) -> list[str]:
    """Return a sentence that lists what is undefined because it is constant, or an empty list."""
    listed = ", ".join(dict.fromkeys(names))
    return [f"Undefined, because these layers are constant: {listed}."] if listed else []


def panel_columns(place: Place, title: str) -> dict[str, int | str]:
    """Return the first columns of a figure's CSV, which say which panel a row belongs to."""
    return {"panel_row": place[0] + 1, "panel_column": place[1] + 1, "panel": title}

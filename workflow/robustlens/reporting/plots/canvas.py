"""What all plot kinds share: the page, its style, the grid of axes and the footer."""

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
PNG_DPI = 200
NO_BREAK = "\N{NO-BREAK SPACE}"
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
# In points, where the text has 8.
SIZES = {"font.size": 8, "figure.titlesize": 9} | dict.fromkeys(
    ("axes.titlesize", "legend.fontsize", "xtick.labelsize", "ytick.labelsize"), 7
)
_style: ContextVar[Style] = ContextVar("style")

Panel = TypeVar("Panel")
Place = tuple[int, int]  # row and column, from the top left
LEGEND = (-1, 0)


@dataclass(frozen=True)
class Drawing:
    """A figure, its plotted numbers, and sentences for its footer."""

    figure: Figure
    numbers: pd.DataFrame
    notes: Sequence[str] = ()


def placed(rows: Sequence[Sequence[object]], kind: type[Panel]) -> dict[Place, Panel]:
    return {
        (row, column): panel
        for row, panels in enumerate(rows)
        for column, panel in enumerate(panels)
        if isinstance(panel, kind)
    }


@contextmanager
def styled(style: Style, only_colours: bool = False) -> Iterator[None]:
    """With `only_colours`, text keeps the sizes of the caller's own figure."""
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


def points(size: float) -> float:
    """A size that suits 8-point text, scaled to the style's."""
    return size * _current().font_size / 8


def page_width() -> float:
    return _current().width or PAGE_WIDTH


def wrapped(text: str, inches: float, size: float = 7) -> str:
    """Broken into lines that fit, at a size that suits 8-point text."""
    room = max(int(inches * CHARACTER_POINTS_PER_INCH / points(size)), 6)
    lines = (textwrap.fill(line, room, break_on_hyphens=False) for line in text.splitlines())
    return "\n".join(lines)


def _current() -> Style:
    return _style.get(Style())


def panel_width(places: Iterable[Place]) -> float:
    columns = max(column for _, column in places) + 1
    width = (page_width() - points(8) / 8) / columns
    return width if _current().width else min(width, 3.2)


def grid(
    places: Iterable[Place],
    aspect: float | Sequence[float],
    headroom: float,
    legend: Collection[str] = (),
) -> tuple[Figure, dict[Place, Axes]]:
    """`aspect` is a panel's height over its width, for all rows or for each.

    `headroom` is the inches that a panel's text adds.
    """
    places = list(places)
    rows, columns = (max(indices) + 1 for indices in zip(*places, strict=True))
    width = panel_width(places)
    whole = _current().width or width * columns + points(8) / 8
    legend_height = math.ceil(len(legend) / _legend_columns(legend, whole)) * points(11) / 72
    heights = [width * one for one in (aspect if isinstance(aspect, Sequence) else [aspect] * rows)]
    height = sum(heights) + points(headroom) * rows + points(0.45) + legend_height
    figure = Figure((whole, height), layout="constrained" if legend else "compressed")
    heights += [legend_height] * bool(legend)
    cells = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    axes = {place: figure.add_subplot(cells[place]) for place in places}
    if legend:  # in a row of its own, since an outside legend would land on the footer
        axes[LEGEND] = figure.add_subplot(cells[-1, :])
        axes[LEGEND].set_axis_off()
    return figure, axes


def palette(names: Iterable[str]) -> dict[str, str]:
    """A name has one colour in all panels, since they share a legend."""
    return dict(zip(dict.fromkeys(names), cycle(_current().colours or COLOURS), strict=False))


def add_legend(axes: Mapping[Place, Axes], handles: Mapping[str, Any]) -> None:
    """It is centred on the figure, whose whole width it may need."""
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
    widest = points(7) * (max(map(len, names), default=0) + 7) / CHARACTER_POINTS_PER_INCH
    return min(max(int(inches / widest), 1), 5)


def caption(figure: Figure, title: str, footer: str) -> None:
    """The figure grows by what they need, so that its panels keep their size."""
    width, style, added = figure.get_figwidth(), _current(), 0.0
    if style.titled and title:
        figure.suptitle(text := wrapped(title, width, 10.5))
        added += 0.1 + len(text.splitlines()) * points(11) / 72
    if style.footer and footer:
        text = wrapped(_unbreakable(footer), width, 6.8).replace(NO_BREAK, " ")
        figure.supxlabel(text, fontsize=points(6.5), color="0.25")
        added += 0.1 + len(text.splitlines()) * points(8) / 72
    figure.set_figheight(figure.get_figheight() + added)
    figure.draw_without_rendering()  # A layout of square panels takes two rounds to settle.


def _unbreakable(footer: str) -> str:
    """A fact such as "Networks: Dropout WRN-16-1, VGG-16." may break only between its values."""

    def glued(fact: re.Match[str]) -> str:
        return re.sub(r"(?<![,;]) ", NO_BREAK, fact[0])

    return re.sub(FACT, glued, footer)


def save(figure: Figure, path: Path) -> None:
    kind = path.suffix[1:].lower() or "png"
    # Without a date, the same numbers give the same bytes.
    options: dict[str, Any] = {"metadata": {"CreationDate": None}} if kind == "pdf" else {}
    with atomic(path) as scratch:
        figure.savefig(scratch, format=kind, dpi=PNG_DPI, bbox_inches=_bounds(figure), **options)


def _bounds(figure: Figure) -> Any:
    """Trimmed to what is drawn, but a width that was asked for is kept exactly."""
    figure.draw_without_rendering()
    legends = [legend for axes in figure.axes if (legend := axes.get_legend())]
    shown = [*figure.get_default_bbox_extra_artists(), *legends]
    drawn = figure.get_tightbbox(bbox_extra_artists=shown).padded(0.03)
    left, right = (0, figure.get_figwidth()) if _current().width else (drawn.x0, drawn.x1)
    return Bbox.from_extents(left, drawn.y0, right, drawn.y1)


def image_note(counts: Iterable[int | None]) -> list[str]:
    listed = ", ".join(f"{count:,}" for count in sorted(set(filter(None, counts))))
    return [f"Test images: {listed}."] if listed else []


def spread_note(runs: Iterable[int], drawn_as: str) -> list[str]:
    counts = " or ".join(map(str, sorted({count for count in runs if count > 1})))
    return [f"{drawn_as} span one standard deviation over {counts} seeds."] if counts else []


def undefined_note(names: Iterable[str]) -> list[str]:
    listed = ", ".join(dict.fromkeys(names))
    return [f"Undefined, being constant: {listed}."] if listed else []


def locate(place: Place, title: str) -> dict[str, int | str]:
    """The first columns of every figure's CSV."""
    return {"panel_row": place[0] + 1, "panel_column": place[1] + 1, "panel": title}

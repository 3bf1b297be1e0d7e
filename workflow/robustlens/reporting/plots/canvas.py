"""What all plot kinds share: the page, its style, the grid of axes and the footer."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, groupby
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.figure import Figure

from robustlens.storage import atomic

PAGE_WIDTH = 5.5  # inches: the column of a NeurIPS paper, so that nothing has to be shrunk
FOOTER_CHARACTERS_PER_INCH = 18
PNG_DPI = 200
MOST_BLOCKS = 16  # more boundaries than this would hide the data
# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#000000")
STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 7,
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.linewidth": 0.5,
    "figure.titlesize": 9,
    "figure.titleweight": "bold",
    "legend.fontsize": 7,
    "legend.frameon": False,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "xtick.major.pad": 1.5,
    "ytick.major.pad": 1.5,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a name stays text
}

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


def grid(
    places: Iterable[Place], aspect: float, headroom: float, legend: bool = False
) -> tuple[Figure, dict[Place, Axes]]:
    """`aspect` is a panel's height over its width; `headroom` the inches that its text adds."""
    places = list(places)
    rows, columns = (max(indices) + 1 for indices in zip(*places, strict=True))
    panel_width = min((PAGE_WIDTH - 1) / columns, 3.2)
    size = panel_width * columns + 1, (panel_width * aspect + headroom) * rows + 1.1
    figure = Figure(
        (size[0], size[1] + 0.4 * legend), layout="constrained" if legend else "compressed"
    )
    heights = [panel_width * aspect] * rows + [0.3] * legend
    cells = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    axes = {place: figure.add_subplot(cells[place]) for place in places}
    if legend:  # in a row of its own, since an outside legend would land on the footer
        axes[LEGEND] = figure.add_subplot(cells[-1, :])
        axes[LEGEND].set_axis_off()
    return figure, axes


def palette(names: Iterable[str]) -> dict[str, str]:
    """A name has one colour in all panels, since they share a legend."""
    return dict(zip(dict.fromkeys(names), cycle(COLOURS), strict=False))


def add_legend(axes: Mapping[Place, Axes], handles: Mapping[str, Any]) -> None:
    columns = max(2, 60 // (max(map(len, handles)) + 2))
    axes[LEGEND].legend(
        handles.values(), handles, loc="center", ncols=min(columns, 5), borderaxespad=0
    )


def caption(figure: Figure, title: str, footer: str) -> None:
    width = figure.get_figwidth()
    figure.suptitle(textwrap.fill(title, int(12 * width)))
    lines = textwrap.fill(footer, int(FOOTER_CHARACTERS_PER_INCH * width), break_on_hyphens=False)
    figure.supxlabel(lines, fontsize=6.5, color="0.25")


def save(figure: Figure, path: Path) -> None:
    kind = path.suffix[1:].lower() or "png"
    # Without a date, the same numbers give the same bytes.
    options: dict[str, Any] = {"metadata": {"CreationDate": None}} if kind == "pdf" else {}
    with atomic(path) as scratch:
        figure.savefig(scratch, format=kind, dpi=PNG_DPI, bbox_inches="tight", **options)


def mark_blocks(axis: Axis, layers: Sequence[str], colour: str) -> None:
    """Lines between a network's top-level modules, and each one's name in place of ticks."""
    blocks, start = [], 0
    for name, members in groupby(_blocks_of(layers)):
        end = start + len(list(members))
        if name:
            blocks.append((name, start - 0.5, end - 0.5))
        start = end
    if not 1 < len(blocks) <= MOST_BLOCKS:
        if len(layers) <= MOST_BLOCKS:
            axis.set_ticks(range(len(layers)), layers, rotation=90 * (isinstance(axis, XAxis)))
        return
    names = [name.replace("block", "B").replace("layer", "L") for name, _, _ in blocks]
    axis.set_ticks([(low + high) / 2 for _, low, high in blocks], names)
    axis.set_tick_params(length=0)
    assert axis.axes is not None
    line = axis.axes.axvline if isinstance(axis, XAxis) else axis.axes.axhline
    for edge in sorted({edge for _, *edges in blocks for edge in edges}):
        line(edge, color=colour, linewidth=0.5)


def _blocks_of(layers: Sequence[str]) -> list[str]:
    """Top-level modules; or, as in a transformer, the numbered parts of one that holds most."""
    blocks = [layer.split(".")[0] if "." in layer else "" for layer in layers]
    largest, size = Counter(blocks).most_common(1)[0]
    if not largest or size < 0.8 * len(layers):
        return blocks
    numbers = (re.search(r"\.(\d+)(\.|$)", layer) for layer in layers)
    return [found[1] if found else "" for found in numbers]


def image_note(counts: Iterable[int | None]) -> list[str]:
    listed = ", ".join(f"{count:,}" for count in sorted(set(filter(None, counts))))
    return [f"Test images: {listed}."] if listed else []


def undefined_note(names: Iterable[str]) -> list[str]:
    listed = ", ".join(dict.fromkeys(names))
    return [f"Undefined, being constant: {listed}."] if listed else []


def locate(place: Place, title: str) -> dict[str, int | str]:
    """The first columns of every figure's CSV."""
    return {"panel_row": place[0] + 1, "panel_column": place[1] + 1, "panel": title}

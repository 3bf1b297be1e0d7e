"""What a catalogue entry is, and the panels that entries in several sections share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from robustlens.experiments.labels import provenance, robustness_name
from robustlens.experiments.study import Study
from robustlens.layouts import (
    Claim,
    Claims,
    Exhibit,
    Figure,
    Heatmap,
    Layout,
    Panel,
    Statistic,
    Table,
)
from robustlens.specs import Comparison, Extraction, Model, Result

Cells = list[str | Statistic | None]


@dataclass(frozen=True)
class Grid:
    """A figure's panels, row by row. `note` is printed after its provenance."""

    panels: Sequence[Sequence[Panel]]
    note: str = ""


@dataclass(frozen=True)
class Rows:
    """A table's cells. `columns` maps the CSV's column names to printed headings."""

    columns: dict[str, str]
    cells: Sequence[Cells]
    note: str = ""
    intervals: bool = False


@dataclass(frozen=True)
class Entry:
    """`caption` tells a reader of the report what the panels or rows are, at any scale."""

    name: str
    title: str
    is_table: bool
    describe: Callable[[Study], Grid | Rows | list[Claim]] = field(repr=False)
    caption: str = ""

    @property
    def target(self) -> str:
        folder, suffix = ("tables", "csv") if self.is_table else ("figures", "pdf")
        return f"results/{folder}/{self.name}.{suffix}"

    def layout(self, study: Study) -> Layout:
        content = self.describe(study)
        layout: Figure | Table | Claims
        if isinstance(content, Rows):
            names, headings = tuple(content.columns), tuple(content.columns.values())
            rows = tuple(map(tuple, content.cells))
            layout = Table(self.name, self.title, "", names, headings, rows, content.intervals)
        elif isinstance(content, Grid):
            panels = tuple(map(tuple, content.panels))
            layout = Figure(self.name, self.title, "", panels, study.settings.plot.colormap)
        else:
            layout = Claims(self.name, self.title, "", tuple(content))
        facts = provenance(study.settings.scale, layout.needs)
        return replace(layout, provenance=f"{facts} {getattr(content, 'note', '')}".strip())

    def exhibit(self, target: Result | None, warning: str = "") -> Exhibit:
        return Exhibit(self.name, self.title, self.caption, target, warning)


def figure(title: str, caption: str = "") -> Callable[[Callable[[Study], Grid]], Entry]:
    """Makes a function the figure of its own name."""
    return lambda describe: Entry(describe.__name__, title, False, describe, caption)


def table(title: str, caption: str = "") -> Callable[[Callable[[Study], Rows]], Entry]:
    return lambda describe: Entry(describe.__name__, title, True, describe, caption)


def layer_map(
    rows: Extraction,
    columns: Extraction | None = None,
    title: str = "",
    names: tuple[str, str] | None = None,
    metric: str = "cka",
) -> Heatmap:
    """All layers against all layers: of one store, or of two. `names` label the two axes."""
    if names is None:
        names = ("", "") if columns is None else (_side_name(rows), _side_name(columns))
    return Heatmap((Comparison((rows,), (columns or rows,), metric),), *names, title)


def wrapped(panels: Sequence[Panel], per_row: int) -> list[list[Panel]]:
    per_row = min(per_row, len(panels))
    padded = [*panels, *[None] * (-len(panels) % per_row)]
    return [padded[start : start + per_row] for start in range(0, len(padded), per_row)]


def _side_name(side: Extraction) -> str:
    assert isinstance(side.model, Model)
    return robustness_name(side.model)

"""Defines a catalogue entry: a function from a study to the contents of a figure or table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from robustlens.experiments.labels import provenance
from robustlens.experiments.layouts import (
    Audits,
    Claim,
    Claims,
    Exhibit,
    Figure,
    Layout,
    Panel,
    Scores,
    Statistic,
    Style,
    Table,
)
from robustlens.experiments.seeds import over_seeds
from robustlens.experiments.study import Study
from robustlens.settings.plots import Plot
from robustlens.specs import Result

Cells = list[str | Statistic | None]


@dataclass(frozen=True)
class Grid:
    """Holds a figure's panels, row by row.

    `note` is printed after the figure's provenance. `named` holds the same panels under the names
    by which claims look them up.
    """

    panels: Sequence[Sequence[Panel]]
    note: str = ""
    named: Mapping[Any, Panel] = field(default_factory=dict)
    # If the style or the colormap is None, it comes from the config's `plot` section.
    style: Style | None = None
    colormap: str | None = None
    title: str = ""  # replaces the entry's title, where that names data that the figure lacks

    @classmethod
    def of(cls, named: Mapping[Any, Panel], per_row: int | None = None, note: str = "") -> "Grid":
        """Arrange the panels in their order, in rows of `per_row` or else in a single row."""
        per_row = min(per_row or len(named), len(named))
        padded = [*named.values(), *[None] * (-len(named) % per_row)]
        rows = [padded[start : start + per_row] for start in range(0, len(padded), per_row)]
        return cls(rows, note, named)


@dataclass(frozen=True)
class Rows:
    """Holds a table's cells. `columns` maps the CSV's column names to the printed headings."""

    columns: dict[str, str]
    cells: Sequence[Cells]
    note: str = ""
    intervals: bool = False


Content = Grid | Rows | Scores | Audits | list[Claim]


@dataclass(frozen=True)
class Entry:
    """An `Entry` is one target: its name, and the function that describes its contents.

    `caption` tells a reader of the report what the panels or rows are, and must be true at every
    scale.
    """

    name: str
    title: str
    is_table: bool
    describe: Callable[[Study], Content] = field(repr=False)
    caption: str = ""
    is_own: bool = False
    origin: str = "Your own"  # the heading under which the report lists this entry
    repeats: bool = True  # whether `describe` is called once for each training seed

    @property
    def target(self) -> str:
        """The path of the file that Snakemake builds for this entry."""
        folder, suffix = ("tables", "csv") if self.is_table else ("figures", "pdf")
        return f"results/{folder}/{self.name}.{suffix}"

    def layout(self, study: Study) -> Layout:
        """Return the target's layout, merged over all of the config's `seeds`."""
        contents = [
            self.describe(seeded) for seeded in (study.by_seed if self.repeats else [study])
        ]
        layout = over_seeds([self._laid_out(content, study) for content in contents])
        facts = provenance(study.settings.scale, layout.needs, self.is_own, len(contents) > 1)
        return replace(layout, provenance=f"{facts} {getattr(contents[0], 'note', '')}".strip())

    def _laid_out(
        self, content: Content, study: Study
    ) -> Figure | Table | Scores | Audits | Claims:
        """Turn what `describe` returned into a layout, whose provenance is still empty."""
        if isinstance(content, Rows):
            names, headings = tuple(content.columns), tuple(content.columns.values())
            rows = tuple(map(tuple, content.cells))
            return Table(self.name, self.title, "", names, headings, rows, content.intervals)
        if isinstance(content, Grid):
            panels, plot = tuple(map(tuple, content.panels)), study.settings.plot
            colormap, style = content.colormap or plot.colormap, content.style or style_of(plot)
            title = content.title or self.title
            return Figure(self.name, title, "", panels, colormap or "inferno", style)
        if isinstance(content, Scores | Audits):
            return content
        return Claims(self.name, self.title, "", tuple(content))

    def exhibit(self, target: Result | None, warning: str = "") -> Exhibit:
        """Return this entry as the report shows it. `target` is None if it is not built."""
        return Exhibit(self.name, self.title, self.caption, target, warning, self.origin)


def style_of(plot: Plot) -> Style:
    """Return the figure style that the config's `plot` section describes."""
    return Style(plot.width, plot.font_size or 8, plot.colours or (), plot.footer is not False)


def figure(title: str, caption: str = "") -> Callable[[Callable[[Study], Grid]], Entry]:
    """Return a decorator that makes a function a figure target, named after the function."""
    return lambda describe: Entry(describe.__name__, title, False, describe, caption)


def table(title: str, caption: str = "") -> Callable[[Callable[[Study], Rows]], Entry]:
    """Return a decorator that makes a function a table target, named after the function."""
    return lambda describe: Entry(describe.__name__, title, True, describe, caption)

"""Figures and tables: their panels and cells."""

from dataclasses import dataclass
from pathlib import Path

from robustlens.experiments.layouts.base import Layout, OverRuns, Statistic
from robustlens.specs import RESULTS, Result
from robustlens.specs.encoding import Spec


@dataclass(frozen=True)
class Heatmap(OverRuns):
    """One comparison, or the standard deviation of several.

    The axes run over `along`: "layer", "epoch", or "member" (the stores, labelled by `ticks`).
    `layer` fixes the tap that the other two show. With `zoomed`, the colours start at the lowest
    value, and not at the bottom of the measure's range.
    """

    sources: tuple[Result, ...]
    rows: str
    columns: str
    title: str = ""
    along: str = "layer"
    ticks: tuple[str, ...] = ()
    layer: str | None = None
    zoomed: bool = False
    runs: int = 1


@dataclass(frozen=True)
class Clusters(Spec):
    """Models by models. Each of `closer` is the places among `names` of a question in `source`."""

    source: Result
    names: tuple[str, ...]
    closer: tuple[tuple[int, int, int], ...] = ()


@dataclass(frozen=True)
class Series(OverRuns):
    """A curve. `kind` names its reader in reporting/tidy.py, and `key` a layer or a metrics column.

    With `x`, each source gives one point, or else each of `y` does.
    """

    label: str
    kind: str
    sources: tuple[Result, ...]
    key: str = ""
    x: tuple[float | Statistic, ...] = ()
    y: tuple[Statistic, ...] = ()
    right_axis: bool = False
    group: str = ""  # Series of one group share a colour, and differ in their dashes.
    dataset: Result | None = None  # for "best", whose intervals depend on its number of images
    runs: int = 1


@dataclass(frozen=True)
class Curves(Spec):
    title: str
    series: tuple[Series, ...]
    x_label: str
    y_label: str
    right_label: str = ""
    top: float | None = 1.0  # of the y axis, which then starts at zero
    log_axes: str = ""  # "x", "y" or both
    point_names: tuple[str, ...] = ()  # for each series' points, where x does not tell them apart
    ticks: tuple[tuple[float, str], ...] = ()  # places on x, and their names


@dataclass(frozen=True)
class Examples(Spec):
    """A column of the first `count` images of an evaluation: attacked, or else the clean ones."""

    title: str
    evaluation: Result
    dataset: Result
    count: int
    attacked: bool = True


@dataclass(frozen=True)
class Tiles(Spec):
    """A sheet of inversions. `stacked` puts the attacked tiles below the clean ones."""

    source: Result
    dataset: Result
    attacks: tuple[str, ...]
    blends: tuple[str, ...]
    stacked: bool = False


@dataclass(frozen=True)
class Scatter(Spec):
    """One `part` of an embedding. `row` names its row of panels."""

    title: str
    row: str
    source: Result
    part: str
    dataset: Result


@dataclass(frozen=True)
class Bar(Spec):
    label: str
    group: str
    value: Statistic


@dataclass(frozen=True)
class Bars(Spec):
    title: str
    bars: tuple[Bar, ...]
    x_label: str
    top: float = 100


@dataclass(frozen=True)
class Style(Spec):
    """Without a `width`, in inches, a figure is as wide as its panels need, up to a page."""

    width: float | None = None
    font_size: float = 8
    colours: tuple[str, ...] = ()
    footer: bool = True
    titled: bool = True


Panel = Heatmap | Clusters | Curves | Examples | Tiles | Scatter | Bars | None


@dataclass(frozen=True)
class Figure(Layout):
    """A grid of panels of one kind. None leaves a place empty."""

    rule = "plot_figure"

    name: str
    title: str
    provenance: str
    panels: tuple[tuple[Panel, ...], ...]
    colormap: str
    style: Style = Style()

    @property
    def path(self) -> Path:
        return RESULTS / "figures" / f"{self.name}.pdf"


@dataclass(frozen=True)
class Audits(Layout):
    """A figure with an HTML page beside it. `audits` and any `corruptions` follow `labels`."""

    rule = "plot_figure"

    name: str
    title: str
    provenance: str
    labels: tuple[str, ...]
    audits: tuple[Result, ...]
    transfer: Result | None = None
    corruptions: tuple[Result, ...] = ()
    style: Style = Style()

    @property
    def path(self) -> Path:
        return RESULTS / "figures" / f"{self.name}.pdf"


@dataclass(frozen=True)
class Table(Layout):
    """`columns` name the CSV's columns, and `headings` the LaTeX table's."""

    rule = "write_table"

    name: str
    title: str
    provenance: str
    columns: tuple[str, ...]
    headings: tuple[str, ...]
    rows: tuple[tuple[str | Statistic | None, ...], ...]
    intervals: bool = False

    @property
    def path(self) -> Path:
        return RESULTS / "tables" / f"{self.name}.csv"


@dataclass(frozen=True)
class ScoreRow(Spec):
    """`values` are those of the swept keys. `printed` has the model's label, then their text."""

    model: str
    values: tuple[str | float | None, ...]
    printed: tuple[str, ...]
    cells: tuple[Statistic, ...]


@dataclass(frozen=True)
class Scores(Layout):
    """A table of models by attacks, over runs. `headings` are those of its printed columns.

    With `datasets`, each a name and a label, a row has the cells of each dataset in turn.
    """

    rule = "write_table"

    name: str
    title: str
    provenance: str
    keys: tuple[str, ...]
    attacks: tuple[str, ...]
    headings: tuple[str, ...]
    rows: tuple[ScoreRow, ...]
    decimals: int
    footer: bool = True
    datasets: tuple[tuple[str, str], ...] = ()
    marks_best: bool = False

    @property
    def path(self) -> Path:
        return RESULTS / "tables" / f"{self.name}.csv"

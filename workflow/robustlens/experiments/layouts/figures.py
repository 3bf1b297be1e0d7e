"""Defines the specs of figures and tables, and of their panels and cells."""

from dataclasses import dataclass
from pathlib import Path

from robustlens.experiments.layouts.base import Layout, OverRuns, Statistic
from robustlens.specs import RESULTS, Result
from robustlens.specs.encoding import Spec


@dataclass(frozen=True)
class Heatmap(OverRuns):
    """Shows one comparison, or the standard deviation of several comparisons.

    The axes run over `along`: "layer", "epoch", or "member" (the compared stores, labelled
    by `ticks`). Along epochs or members, `layer` names the one layer that is shown. With
    `zoomed`, the colour scale starts at the lowest value instead of the bottom of the
    measure's range.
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
    """Shows a matrix of models against models, ordered by hierarchical clustering.

    Each item of `closer` is three indices into `names`, for a question that `source` answers: is
    the first model more like the second or the third?
    """

    source: Result
    names: tuple[str, ...]
    closer: tuple[tuple[int, int, int], ...] = ()


@dataclass(frozen=True)
class Series(OverRuns):
    """A `Series` is one curve in a panel.

    `kind` names the function in reporting/tidy.py that reads its points, and `key` names a layer or
    a column of the training metrics. If `x` is given, each of its values is paired with one of
    `sources`, or else with one of `y`.
    """

    label: str
    kind: str
    sources: tuple[Result, ...]
    key: str = ""
    x: tuple[float | Statistic, ...] = ()
    y: tuple[Statistic, ...] = ()
    right_axis: bool = False
    group: str = ""  # Series of one group share a colour, and differ in their dashes.
    dataset: Result | None = None  # for the kind "best", whose intervals need its number of images
    runs: int = 1


@dataclass(frozen=True)
class Curves(Spec):
    """Shows several `Series` in one panel."""

    title: str
    series: tuple[Series, ...]
    x_label: str
    y_label: str
    right_label: str = ""
    top: float | None = 1.0  # the top of the y axis; if it is set, the axis starts at zero
    log_axes: str = ""  # "x", "y" or both
    point_names: tuple[str, ...] = ()  # names of a series' points, where x does not tell them apart
    ticks: tuple[tuple[float, str], ...] = ()  # positions on the x axis, and their labels


@dataclass(frozen=True)
class Examples(Spec):
    """Shows a column of the first `count` images of an evaluation, either attacked or clean."""

    title: str
    evaluation: Result
    dataset: Result
    count: int
    attacked: bool = True


@dataclass(frozen=True)
class Tiles(Spec):
    """Shows a sheet of feature inversions. `stacked` puts attacked tiles below the clean tiles."""

    source: Result
    dataset: Result
    attacks: tuple[str, ...]
    blends: tuple[str, ...]
    stacked: bool = False


@dataclass(frozen=True)
class Scatter(Spec):
    """Shows one `part` of a t-SNE embedding. `row` is the label of the panel's row."""

    title: str
    row: str
    source: Result
    part: str
    dataset: Result


@dataclass(frozen=True)
class Bar(Spec):
    """A `Bar` is one bar of a chart. Bars of the same `group` share a colour."""

    label: str
    group: str
    value: Statistic


@dataclass(frozen=True)
class Bars(Spec):
    """Shows a bar chart. `top` is the end of the axis of values."""

    title: str
    bars: tuple[Bar, ...]
    x_label: str
    top: float = 100


@dataclass(frozen=True)
class Style(Spec):
    """Sets a figure's size, font size and colours, and whether it has a footer and a title.

    `width` is in inches. Without it, a figure is as wide as its panels need, up to a page.
    """

    width: float | None = None
    font_size: float = 8
    colours: tuple[str, ...] = ()
    footer: bool = True
    titled: bool = True


Panel = Heatmap | Clusters | Curves | Examples | Tiles | Scatter | Bars | None


@dataclass(frozen=True)
class Figure(Layout):
    """Describes a figure as a grid of panels of one kind. None leaves a place empty."""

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
    """Describes the figure of several models' audits, which has an HTML page beside it.

    `audits`, and `corruptions` if there are any, are in the same order as `labels`.
    """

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
    """Describes a table. `columns` name the CSV's columns, and `headings` the LaTeX table's."""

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
    """A `ScoreRow` is one model's row in a `Scores` table.

    `values` are the model's values of the swept keys, as the CSV holds them. `printed` holds the
    model's label, followed by those values as they are printed.
    """

    model: str
    values: tuple[str | float | None, ...]
    printed: tuple[str, ...]
    cells: tuple[Statistic, ...]


@dataclass(frozen=True)
class Scores(Layout):
    """Describes a table of accuracies, with models as rows and attacks as columns.

    Each cell is averaged over the model's runs. `keys` are the swept keys, and `headings` head the
    printed columns. If there are `datasets`, each given as a name and a label, a row holds the
    cells of each dataset in turn.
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

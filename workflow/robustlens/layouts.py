"""Figures, tables and the report as data: their parts, and the results that each part reads."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustlens.encoding import Spec
from robustlens.specs import RESULTS, Result

REPORT = RESULTS / "report" / "index.html"


@dataclass(frozen=True)
class Stored(Result):
    """Stands for a result in a layout's JSON. Drawing needs only its path, which is short."""

    file: str

    @property
    def path(self) -> Path:
        return Path(self.file)


@dataclass(frozen=True)
class Heatmap(Spec):
    """One comparison, or the standard deviation of several.

    The axes run over `along`: "layer", "epoch", or "member" (the stores, labelled by `ticks`).
    `layer` fixes the tap that the other two show.
    """

    sources: tuple[Result, ...]
    rows: str
    columns: str
    title: str = ""
    along: str = "layer"
    ticks: tuple[str, ...] = ()
    layer: str | None = None


@dataclass(frozen=True)
class Region(Spec):
    """Cells of a matrix, by inclusive ranges of position: 0 is an axis's first, and 1 its last."""

    rows: tuple[float, float] = (0, 1)
    columns: tuple[float, float] = (0, 1)
    apart: tuple[float, float] = (0, 1)  # of a cell's two positions


@dataclass(frozen=True)
class Statistic(Spec):
    """A number that figures/statistics.py or report/measures.py knows by `name`.

    Several attacks give their worst case. `mask` chooses among a distillation's masks, and `limit`
    is the largest RMS change that counts. `epoch` and `layer` narrow a matrix before `region` does.
    """

    name: str
    sources: tuple[Result, ...]
    mask: str = ""
    limit: float | None = None
    epoch: int | None = None
    layer: str | None = None
    region: Region = Region()
    published: float | None = None


@dataclass(frozen=True)
class Series(Spec):
    """A curve. `kind` names its reader in figures/tidy.py, and `key` a layer or a metrics column.

    With `x`, each source gives one point, or else each of `y` does.
    """

    label: str
    kind: str
    sources: tuple[Result, ...]
    key: str = ""
    x: tuple[float | Statistic, ...] = ()
    y: tuple[Statistic, ...] = ()
    right_axis: bool = False


@dataclass(frozen=True)
class Curves(Spec):
    title: str
    series: tuple[Series, ...]
    x_label: str
    y_label: str
    right_label: str = ""
    top: float | None = 1.0  # of the y axis, which then starts at zero
    log_axes: str = ""  # "x", "y" or both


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


Panel = Heatmap | Curves | Examples | Tiles | Scatter | Bars | None


class Layout(Result):
    """A target. `provenance` states scale, data and networks, and is printed on it."""

    name: str
    title: str
    provenance: str

    @property
    def needs(self) -> tuple[Result, ...]:
        if "_needs" not in self.__dict__:
            named = results_in(tuple(_fields(self).values()))
            self.__dict__["_needs"] = tuple({result.path: result for result in named}.values())
        return tuple(self.__dict__["_needs"])

    def to_json(self, whole: bool = True) -> str:
        return Spec.to_json(_by_path(self, outermost=True), whole)


@dataclass(frozen=True)
class Figure(Layout):
    """A grid of panels of one kind. None leaves a place empty."""

    rule = "plot_figure"

    name: str
    title: str
    provenance: str
    panels: tuple[tuple[Panel, ...], ...]
    colormap: str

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
class Quantity(Spec):
    """A weighted sum of statistics. Its terms may be those of several `seeds` in turn."""

    terms: tuple[tuple[float, Statistic], ...]
    seeds: int = 1

    def __sub__(self, other: "Quantity") -> "Quantity":
        return Quantity(self.terms + (other * -1).terms)

    def __mul__(self, factor: float) -> "Quantity":
        return Quantity(tuple((factor * weight, one) for weight, one in self.terms))


@dataclass(frozen=True)
class Claim(Spec):
    """It holds if each of its named `parts` lies `above` and `below` those bounds.

    `networks` have a name, and the clean accuracy in percent from which they count as having
    learnt. An `obstacle` says why no result can decide it.
    """

    name: str
    targets: tuple[str, ...]
    origin: str
    statement: str
    statistic: str
    parts: tuple[tuple[str, Quantity], ...] = ()
    above: float | None = None
    below: float | None = None
    published: float | None = None
    networks: tuple[tuple[str, Result, float], ...] = ()
    obstacle: str = ""


@dataclass(frozen=True)
class Claims(Layout):
    rule = "write_table"

    name: str
    title: str
    provenance: str
    claims: tuple[Claim, ...]

    @property
    def path(self) -> Path:
        return RESULTS / "tables" / f"{self.name}.csv"


@dataclass(frozen=True)
class Exhibit(Spec):
    """A figure or table in the report. It has no `target` if it is not built."""

    name: str
    title: str
    caption: str
    target: Result | None
    warning: str = ""


@dataclass(frozen=True)
class Report(Layout):
    rule = "write_report"

    name: str
    title: str
    provenance: str
    claims: Result
    exhibits: tuple[Exhibit, ...]

    @property
    def path(self) -> Path:
        return REPORT


def results_in(value: Any) -> Iterator[Result]:
    """Those that `value` names itself, without what they rest on."""
    if isinstance(value, Result):
        yield value
    elif isinstance(value, Spec):
        yield from results_in(tuple(_fields(value).values()))
    elif isinstance(value, tuple):
        for item in value:
            yield from results_in(item)


def _by_path(value: Any, outermost: bool = False) -> Any:
    if isinstance(value, Result) and not outermost:
        return Stored(value.path.as_posix())
    if isinstance(value, Spec):
        return type(value)(**{name: _by_path(item) for name, item in _fields(value).items()})
    return tuple(map(_by_path, value)) if isinstance(value, tuple) else value


def _fields(spec: Spec) -> dict[str, Any]:
    return {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}

"""Figures and tables as data: their panels, and the results that each panel reads."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustlens.encoding import Spec
from robustlens.specs import RESULTS, Result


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
class Statistic(Spec):
    """A number that figures/statistics.py knows by `name`. Several attacks give their worst case.

    `mask` chooses among a distillation's masks, and `limit` is the largest RMS change that counts.
    """

    name: str
    sources: tuple[Result, ...]
    mask: str = ""
    limit: float | None = None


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
        return tuple({result.path: result for result in _results_in(self)}.values())

    def to_json(self, whole: bool = True) -> str:
        return Spec.to_json(_by_path(self), whole)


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


def _results_in(value: Any) -> Iterator[Result]:
    if isinstance(value, Result) and not isinstance(value, Layout):
        yield value
    elif isinstance(value, Spec):
        yield from _results_in(tuple(_fields(value).values()))
    elif isinstance(value, tuple):
        for item in value:
            yield from _results_in(item)


def _by_path(value: Any) -> Any:
    if isinstance(value, Result) and not isinstance(value, Layout):
        return Stored(value.path.as_posix())
    if isinstance(value, Spec):
        return type(value)(**{name: _by_path(item) for name, item in _fields(value).items()})
    return tuple(map(_by_path, value)) if isinstance(value, tuple) else value


def _fields(spec: Spec) -> dict[str, Any]:
    return {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}

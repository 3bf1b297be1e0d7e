"""What every target shares, and the single numbers that any of them may show."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from robustlens.specs import Result
from robustlens.specs.encoding import Spec


@dataclass(frozen=True)
class Stored(Result):
    """Stands for a result in a layout's JSON. Drawing needs only its path, which is short."""

    file: str

    @property
    def path(self) -> Path:
        return Path(self.file)


@dataclass(frozen=True)
class Region(Spec):
    """Cells of a matrix, by inclusive ranges of position: 0 is an axis's first, and 1 its last."""

    rows: tuple[float, float] = (0, 1)
    columns: tuple[float, float] = (0, 1)
    apart: tuple[float, float] = (0, 1)  # of a cell's two positions


class OverRuns(Spec):
    """Its `sources` are those of `runs` trainings in turn, which differ in their seed."""

    sources: tuple[Result, ...]
    runs: int

    @property
    def each_run(self) -> list[Self]:
        size = len(self.sources) // self.runs
        groups = (self.sources[run * size : (run + 1) * size] for run in range(self.runs))
        return [dataclasses.replace(self, sources=group, runs=1) for group in groups]


@dataclass(frozen=True)
class Statistic(OverRuns):
    """A number that reporting/statistics.py or reporting/quantities.py knows by `name`.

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
    runs: int = 1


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

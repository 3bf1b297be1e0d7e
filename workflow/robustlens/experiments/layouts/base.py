"""Defines what all targets share, and the single numbers that any target may show."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from robustlens.specs import Result
from robustlens.specs.encoding import Spec


@dataclass(frozen=True)
class Stored(Result):
    """Stands for a result in a layout's JSON.

    Drawing needs only the result's path, which is much shorter than its spec.
    """

    file: str

    @property
    def path(self) -> Path:
        return Path(self.file)


@dataclass(frozen=True)
class Region(Spec):
    """Selects cells of a similarity matrix by inclusive ranges of relative position.

    Position 0 is the first place along an axis, and position 1 is the last.
    """

    rows: tuple[float, float] = (0, 1)
    columns: tuple[float, float] = (0, 1)
    apart: tuple[float, float] = (0, 1)  # the distance between a cell's row and column positions


class OverRuns(Spec):
    """Is the base of specs whose `sources` come from `runs` trainings with different seeds.

    `sources` lists all the sources of the first run, then all those of the second, and so on.
    """

    sources: tuple[Result, ...]
    runs: int

    @property
    def each_run(self) -> list[Self]:
        """A copy of this spec for each run, with only that run's sources."""
        size = len(self.sources) // self.runs
        groups = (self.sources[run * size : (run + 1) * size] for run in range(self.runs))
        return [dataclasses.replace(self, sources=group, runs=1) for group in groups]


@dataclass(frozen=True)
class Statistic(OverRuns):
    """A `Statistic` is one number that is computed from stored results.

    `name` selects the computation in reporting/statistics.py or reporting/quantities.py. If the
    sources of an accuracy are several attacks, the number is their worst case for each image.
    `mask` chooses among a distillation's masks, and `limit` is the largest RMS perturbation that
    counts as an attack. `epoch` and `layer` narrow a matrix before `region` is applied to it.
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
    """A `Layout` is the spec of a target.

    `provenance` states the scale, data and networks, and is printed on the target.
    """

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
        """Return the layout as JSON, with each result that it reads reduced to its path."""
        return Spec.to_json(_by_path(self, outermost=True), whole)


def results_in(value: Any) -> Iterator[Result]:
    """Yield the results that `value` refers to directly, without their upstream results."""
    if isinstance(value, Result):
        yield value
    elif isinstance(value, Spec):
        yield from results_in(tuple(_fields(value).values()))
    elif isinstance(value, tuple):
        for item in value:
            yield from results_in(item)


def _by_path(value: Any, outermost: bool = False) -> Any:
    """Replace each result within `value` by a `Stored` that holds only its path."""
    if isinstance(value, Result) and not outermost:
        return Stored(value.path.as_posix())
    if isinstance(value, Spec):
        return type(value)(**{name: _by_path(item) for name, item in _fields(value).items()})
    return tuple(map(_by_path, value)) if isinstance(value, tuple) else value


def _fields(spec: Spec) -> dict[str, Any]:
    return {field.name: getattr(spec, field.name) for field in dataclasses.fields(spec)}

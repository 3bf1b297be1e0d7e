"""The claims, and the report that shows their verdicts."""

from dataclasses import dataclass
from pathlib import Path

from robustlens.experiments.layouts.base import Layout, Statistic
from robustlens.specs import RESULTS, Result
from robustlens.specs.encoding import Spec

REPORT = RESULTS / "report" / "index.html"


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
    seeds: tuple[int, ...] = ()  # of its networks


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
    origin: str = ""  # the paper that it belongs to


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

"""Defines the specs of claims, and of the report that shows their verdicts."""

from dataclasses import dataclass
from pathlib import Path

from robustlens.experiments.layouts.base import Layout, Statistic
from robustlens.specs import RESULTS, Result
from robustlens.specs.encoding import Spec

REPORT = RESULTS / "report" / "index.html"


@dataclass(frozen=True)
class Quantity(Spec):
    """A `Quantity` is a weighted sum of statistics.

    If it is a mean over several `seeds`, `terms` lists the terms of each seed in turn.
    """

    terms: tuple[tuple[float, Statistic], ...]
    seeds: int = 1

    def __sub__(self, other: "Quantity") -> "Quantity":
        return Quantity(self.terms + (other * -1).terms)

    def __mul__(self, factor: float) -> "Quantity":
        return Quantity(tuple((factor * weight, statistic) for weight, statistic in self.terms))


@dataclass(frozen=True)
class Claim(Spec):
    """A `Claim` is a statement that holds if each of its named `parts` lies within its bounds.

    `above` is the lower bound and `below` is the upper bound. Each item of `networks` is a name, a
    network, and the clean accuracy in percent that the network needs to count as having learnt. An
    `obstacle` says why no result can decide the claim.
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
    seeds: tuple[int, ...] = ()  # the training seeds of its networks


@dataclass(frozen=True)
class Claims(Layout):
    """Describes the table of claims and their verdicts."""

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
    """An `Exhibit` is a figure or table in the report. `target` is None if it is not built."""

    name: str
    title: str
    caption: str
    target: Result | None
    warning: str = ""
    origin: str = ""  # the paper that it belongs to


@dataclass(frozen=True)
class Report(Layout):
    """Describes the HTML report: the table of verdicts in `claims`, and the `exhibits`."""

    rule = "write_report"

    name: str
    title: str
    provenance: str
    claims: Result
    exhibits: tuple[Exhibit, ...]

    @property
    def path(self) -> Path:
        return REPORT

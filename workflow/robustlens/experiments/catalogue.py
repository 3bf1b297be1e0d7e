"""Every target, and the way back from any result's path to its spec."""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from robustlens.errors import RobustlensError, nearest_name, respell, unknown_name
from robustlens.experiments import (
    accuracies,
    attacked_inputs,
    bottleneck_attacks,
    bottleneck_channels,
    bottleneck_pictures,
    claims,
    clean_inputs,
    dynamics,
    groundwork,
    similarity_controls,
    threat_models,
)
from robustlens.experiments.entries import Entry
from robustlens.experiments.own_figures import own_entries
from robustlens.experiments.study import Study
from robustlens.layouts import REPORT, Exhibit, Layout, Report
from robustlens.settings import Settings
from robustlens.specs import Result, with_upstream

SECTIONS = (
    *(groundwork, accuracies, clean_inputs, attacked_inputs, dynamics, threat_models),
    *(similarity_controls, bottleneck_channels, bottleneck_pictures, bottleneck_attacks, claims),
)
REPORT_TITLE = "What adversarial training does inside these networks"


def _in_paper_order(entry: Entry) -> tuple[bool, bool, bool, float]:
    number = re.search(r"\d+$", entry.name)
    place = int(number[0]) if number else float("inf")
    return entry is claims.claims, entry.name.startswith("ib_"), entry.is_table, place


ENTRIES = {
    entry.name: entry
    for entry in sorted(
        (item for module in SECTIONS for item in vars(module).values() if isinstance(item, Entry)),
        key=_in_paper_order,
    )
}


BUILT_IN = (*ENTRIES, "all")


class Catalogue:
    """Entries are described on demand, so one target is never held up by another's dataset."""

    def __init__(self, settings: Settings) -> None:
        own = {entry.name: entry for entry in own_entries(settings)}
        if taken := [name for name in own if respell(name, BUILT_IN) in BUILT_IN]:
            raise RobustlensError(
                f"own.figures.{taken[0]} has a built-in target's name. Rename it."
            )
        self.study = Study(settings)
        self.entries = ENTRIES | own  # what `all` builds
        rows = (row for row in accuracies.single_rows(self.study) if row.name not in own)
        self.targets = self.entries | {row.name: row for row in rows}
        self._paths = {"report": str(REPORT)} | {
            name: one.target for name, one in self.targets.items()
        }
        self._layouts: dict[str, Layout] = {}
        self._results: dict[Path, Result] = {}
        self._seen: set[Path] = set()

    def target_path(self, name: str) -> str:
        """A target's path for its short name. Anything else is left for Snakemake to judge."""
        return self._paths.get(respell(name, self._paths), name)

    def unknown_target(self, target: str) -> RobustlensError:
        remedy = "`robustlens list` prints every target."
        if nearest := nearest_name(Path(target).stem, [*self._paths, "all"]):
            remedy = f"Did you mean {self.target_path(nearest)}?"
        return RobustlensError(f"There is no {target}. {remedy}")

    def layout(self, name: str) -> Layout:
        if name not in self.targets:
            raise unknown_name("target", name, self.targets)
        if name not in self._layouts:
            layout = self._layouts[name] = self.targets[name].layout(self.study)
            self._results |= {spec.path: spec for spec in with_upstream(layout, self._seen)}
        return self._layouts[name]

    @cached_property
    def report(self) -> Report:
        """Of every entry."""
        shown = (entry for entry in self.entries.values() if entry is not claims.claims)
        exhibits = tuple(entry.exhibit(self.layout(entry.name)) for entry in shown)
        return self.report_of(self.layout(claims.claims.name), exhibits)

    @staticmethod
    def report_of(verdicts: Layout, exhibits: tuple[Exhibit, ...]) -> Report:
        return Report("report", REPORT_TITLE, verdicts.provenance, verdicts, exhibits)

    def result_at(self, path: Path, any_format: bool = False) -> Result:
        """With `any_format`, `path` may be any of a figure's or a table's files."""
        if path.parent == REPORT.parent:
            return self.report
        if path.parent.name in ("figures", "tables"):
            if path.stem not in self.targets:
                raise self.unknown_target(str(path))
            if (layout := self.layout(path.stem)).path != path and not any_format:
                raise RobustlensError(f"There is no {path}. Did you mean {layout.path}?")
            return layout
        for name in self.targets:
            if path in self._results:
                break
            with suppress(RobustlensError):  # raised again if that target itself is asked for
                self.layout(name)
        if path not in self._results:
            raise RobustlensError(
                f"No target uses {path} with the present settings. If they changed while this "
                "job was queued, run Snakemake again."
            )
        return self._results[path]

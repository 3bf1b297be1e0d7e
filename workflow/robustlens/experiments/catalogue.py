"""Lists every target, and finds the spec that any result's path stands for."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from robustlens.errors import RobustlensError, nearest_name, respell, unknown_name
from robustlens.experiments import fast
from robustlens.experiments.cianfarani2022 import (
    accuracies,
    attacked_inputs,
    clean_inputs,
    controls,
    dynamics,
    joint,
    preliminaries,
    robustbench,
    threat_models,
)
from robustlens.experiments.claims import Topic
from robustlens.experiments.entries import Entry
from robustlens.experiments.kim2021 import attacks, channels, confidence, pictures
from robustlens.experiments.layouts import REPORT, Exhibit, Layout, Report
from robustlens.experiments.own.figures import own_entries
from robustlens.experiments.pretrained import pretrained_entry
from robustlens.experiments.study import Study
from robustlens.settings import Settings
from robustlens.specs import Evaluation, Extraction, Model, Network, Result, with_upstream

Item = TypeVar("Item")

PAPERS = {
    "Cianfarani et al. 2022": (
        *(preliminaries, accuracies, clean_inputs, robustbench),
        *(attacked_inputs, dynamics, threat_models, joint, controls),
    ),
    "Kim et al. 2021": (channels, confidence, pictures, attacks),
}
# Among the papers' modules, only these read per-epoch snapshots or learning curves.
MODULES_THAT_TRACK_TRAINING = dynamics, controls
REPORT_TITLE = "What adversarial training does inside these networks"


def _defined_in(modules: Iterable[ModuleType], kind: type[Item]) -> list[Item]:
    return [item for module in modules for item in vars(module).values() if isinstance(item, kind)]


def _in_paper_order(entry: Entry) -> tuple[bool, float]:
    """Return a sort key that puts figures before tables, each by the number in its name."""
    number = re.search(r"\d+$", entry.name)
    return entry.is_table, int(number[0]) if number else float("inf")


_TARGETS = {
    entry.name: replace(entry, origin=paper)
    for paper, modules in PAPERS.items()
    for entry in sorted(_defined_in(modules, Entry), key=_in_paper_order)
}
TOPICS = sorted(
    (
        replace(topic, origin=paper)
        for paper in PAPERS
        for topic in _defined_in(PAPERS[paper], Topic)
    ),
    key=lambda topic: list(_TARGETS).index(topic.target),
)
CLAIMS = Entry(
    "claims",
    "The papers' claims, and our controls",
    True,
    lambda study: [claim for topic in TOPICS for claim in topic.claims(study)],
    repeats=False,  # Each topic repeats its own claims over the seeds.
)
# The claims of the `fast_*` targets are optional: the target `claims` does not build what they
# read, so they are judged only once their own targets are built.
_ORIGINS = {f"fast_{topic.target}": topic.origin for topic in TOPICS}
OPTIONAL_TOPICS = [replace(topic, origin=_ORIGINS.get(topic.target, "")) for topic in fast.TOPICS]
ENTRIES = _TARGETS | {CLAIMS.name: CLAIMS}
BUILT_IN = (*ENTRIES, "all")


def tracked_networks(layout: Layout) -> Iterator[Network]:
    """Yield the networks of which `layout` reads more than the final weights.

    A layout may read a network's learning curves, its weights after certain epochs, or the training
    state from which a run with a frozen block branches off.
    """
    yield from (need for need in layout.needs if isinstance(need, Model))
    for result in with_upstream(layout, set()):
        if isinstance(result, Evaluation | Extraction) and result.epochs:
            yield result.model
        elif isinstance(result, Model) and result.freeze:
            yield result.unfrozen


class Catalogue:
    """Holds all targets under the given settings, and the specs of the results that they need.

    A target is described only on demand, so a problem with one target's dataset never holds up
    another target.
    """

    def __init__(self, settings: Settings) -> None:
        own = {entry.name: entry for entry in own_entries(settings)}
        if taken := [name for name in own if respell(name, BUILT_IN) in BUILT_IN]:
            raise RobustlensError(
                f"own.figures.{taken[0]} has a built-in target's name. Rename it."
            )
        self.study = Study(settings)
        self.entries = ENTRIES | own  # what `all` builds
        rows = (
            replace(entry, origin=ENTRIES["table2"].origin)
            for entry in accuracies.single_rows(self.study)
        )
        extras = *rows, *fast.ENTRIES, pretrained_entry(settings)
        self.targets = self.entries | {
            entry.name: entry for entry in extras if entry.name not in own
        }
        self._paths = {"report": str(REPORT)} | {
            name: entry.target for name, entry in self.targets.items()
        }
        self._layouts: dict[str, Layout] = {}
        self._results: dict[Path, Result] = {}
        self._seen: set[Path] = set()
        # A paper's target may need the same model as a user's figure. The first spec of a path is
        # the spec that is kept, so the user's figures go first, and their `gpus` always applies.
        sweeps = (model.train for model in settings.own.models.values() if model.train)
        if any(
            run.gpus for run in (*settings.recipes.values(), *(sweep.fixed for sweep in sweeps))
        ):
            for name in own:
                with suppress(RobustlensError):  # raised again if that target itself is asked for
                    self.layout(name)

    def target_path(self, name: str) -> str:
        """Return the path of the target called `name`.

        Any other name is returned unchanged, for Snakemake to accept or refuse.
        """
        return self._paths.get(respell(name, self._paths), name)

    def unknown_target(self, target: str) -> RobustlensError:
        """Return the error for a target that does not exist, with the nearest name as a hint."""
        remedy = "`robustlens list` prints every target."
        if nearest := nearest_name(Path(target).stem, [*self._paths, "all"]):
            remedy = f"Did you mean {self.target_path(nearest)}?"
        return RobustlensError(f"There is no {target}. {remedy}")

    def layout(self, name: str) -> Layout:
        """Return the layout of the target `name`, and record the spec of every result behind it."""
        if name not in self.targets:
            raise unknown_name("target", name, self.targets)
        if name not in self._layouts:
            layout = self._layouts[name] = self.targets[name].layout(self.study)
            specs = with_upstream(layout, self._seen)
            entry, training = self.targets[name], self.study.settings.training
            keeps_all_epochs = (
                entry.is_own or entry in fast.ENTRIES or training.keep_epochs == "all"
            )
            self._results |= {
                spec.path: spec if keeps_all_epochs else self._tracked_only_if_needed(spec)
                for spec in specs
            }
        return self._layouts[name]

    def _tracked_only_if_needed(self, result: Result) -> Result:
        """Switch off a model's per-epoch snapshots and full validation if no target reads them."""
        if not isinstance(result, Model) or result.path in self._tracked_models:
            return result
        return replace(result, recipe=replace(result.recipe, watched=False))

    @cached_property
    def _tracked_models(self) -> set[Path]:
        """The paths of the models that some paper's target tracks from epoch to epoch.

        The set does not depend on which targets were asked for.
        """
        entries, seen = _defined_in(MODULES_THAT_TRACK_TRAINING, Entry), set[Path]()
        # An unusable copy of CIFAR-10 should stop only the targets that use CIFAR-10.
        with suppress(RobustlensError):
            for entry in entries:
                seen |= {model.path for model in tracked_networks(entry.layout(self.study))}
        return seen

    @cached_property
    def report(self) -> Report:
        """The layout of the report that shows every target of `all`."""
        shown = (entry for entry in self.entries.values() if entry is not CLAIMS)
        exhibits = tuple(entry.exhibit(self.layout(entry.name)) for entry in shown)
        return self.report_of(self.layout(CLAIMS.name), exhibits)

    @staticmethod
    def report_of(verdicts: Layout, exhibits: tuple[Exhibit, ...]) -> Report:
        """Return the layout of a report with the table of claims `verdicts` and these exhibits."""
        return Report("report", REPORT_TITLE, verdicts.provenance, verdicts, exhibits)

    def result_at(self, path: Path, any_format: bool = False) -> Result:
        """Return the spec of the result at `path`, describing further targets until one needs it.

        With `any_format`, `path` may be any of a figure's or a table's files, not just the PDF or
        CSV that is the target.
        """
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

"""What the papers' words are taken to mean, and how a claim is put together.

The thresholds serve every claim that uses the word. Never move one to suit a result.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robustlens.experiments.entries import Entry, Grid
from robustlens.experiments.labels import dataset_name, is_official, training_name
from robustlens.experiments.layouts import Claim, Quantity, Region, Statistic, results_in
from robustlens.experiments.seeds import over_seeds
from robustlens.experiments.study import Study
from robustlens.models import display_name
from robustlens.settings.loading import Layer, load_settings
from robustlens.specs import Dataset, Model, Result, with_upstream

# Of a similarity from 0 to 1.
CLEARLY = 0.05  # "more", "less", "noticeably"
ABOUT = 0.1  # "the same", "hardly matters": within this either way
ALIKE = 0.8  # "similar", "aligned": above this; "different": below it
UNLIKE = 0.5  # "very dissimilar": below this
# In points of accuracy.
BETTER = 2
FAR_BETTER = 20
MATCHES = 2.5  # the paper's two accuracies for one network lie this far apart

# The clean accuracy from which a network has learnt, in percent. A robust one must keep half of it.
LEARNT = 30  # three times chance with ten classes
LEARNT_BY_DATASET = {"tiny-imagenet": 15}

BY_EYE = "It is about what a person sees in a picture."
CONTROL = "Our control"
WIDTH_RATIO = 5  # the paper's widths span a factor of ten
LONG_TRAINING = 50  # epochs; the paper's effects appear between epochs 20 and 50 of 100

Parts = Quantity | Mapping[str, Quantity]


@dataclass(frozen=True)
class Topic:
    """The claims about one target. The catalogue names their paper as `origin`."""

    target: str
    describe: Callable[[Study], Iterator[Claim]]
    origin: str = ""

    def claims(self, study: Study) -> list[Claim]:
        each = [
            tuple(self._completed(claim, one) for claim in self.describe(one))
            for one in study.by_seed
        ]
        return [replace(one, seeds=_seeds_of(one)) for one in over_seeds(each)]

    def _completed(self, claim: Claim, study: Study) -> Claim:
        seen: set[Path] = set()
        read = results_in(claim.networks or claim)
        behind = [spec for one in read for spec in with_upstream(one, seen)]
        networks = tuple(
            (_name(one), one, LEARNT_BY_DATASET.get(one.dataset.name, LEARNT))
            for one in behind
            if isinstance(one, Model)
        )
        return replace(
            claim,
            targets=(self.target, *claim.targets),
            origin=claim.origin or self.origin,
            networks=networks,
            obstacle=_no_evidence(study, behind) or claim.obstacle or _empty_contrast(claim),
        )


def about(entry: Entry) -> Callable[[Callable[[Study], Iterator[Claim]]], Topic]:
    return lambda describe: Topic(entry.name, describe)


def claim(
    name: str,
    statement: str,
    statistic: str,
    parts: Parts,
    within: float | None = None,
    also: tuple[str, ...] = (),
    origin: str = "",
    only: Iterable[Result] = (),
    **rest: Any,
) -> Claim:
    """`within` bounds it on both sides of zero, and `also` are further targets that it reads.

    `only` are the networks that it is about, if its results hold others too.
    """
    named = tuple(({"": parts} if isinstance(parts, Quantity) else parts).items())
    bounds: dict[str, Any] = {"above": -within, "below": within} if within else {}
    networks = tuple(("", network, 0) for network in only)  # completed by its topic
    return Claim(
        name, also, origin, statement, statistic, named, networks=networks, **bounds | rest
    )


def measured(name: str, *sources: Result, **details: Any) -> Quantity:
    return Quantity(((1, Statistic(name, sources, **details)),))


def similarity(source: Result, region: Region, layer: str | None = None) -> Quantity:
    return measured("similarity", source, region=region, layer=layer)


def mean(quantities: Iterable[Quantity]) -> Quantity:
    listed = list(quantities)
    return Quantity(tuple(term for one in listed for term in one.terms)) * (1 / len(listed))


def panels(entry: Entry, study: Study) -> dict[Any, Any]:
    """By name. A claim reads its figure's own results, so building the figure decides it."""
    grid = entry.describe(study)
    assert isinstance(grid, Grid)
    return {name: panel for name, panel in grid.named.items() if panel}


def matrices(entry: Entry, study: Study) -> dict[Any, Any]:
    """The comparison in each panel of heatmaps, or of curves."""
    shown = panels(entry, study).items()
    return {name: getattr(panel, "series", [panel])[0].sources[0] for name, panel in shown}


def as_published(*overrides: Layer) -> Study:
    """Only its recipes and attacks are read, so it needs no dataset."""
    return Study(load_settings({"scale": "paper", "datasets": {"digits": 1}}, *overrides))


def training_method(model: Model) -> tuple[object, ...]:
    """What must be the paper's for a network to be held against a published accuracy."""
    part = model.dataset.train_images if model.dataset.source else None
    recipe = replace(model.recipe, validation_images=0)
    return model.arch, part, recipe.digest, model.objective.digest


def too_narrow(widths: tuple[int, ...]) -> str:
    short = widths[-1] < WIDTH_RATIO * widths[0]
    return f"The widths span less than a factor of {WIDTH_RATIO}." * short


def too_short(study: Study) -> str:
    short = study.settings.training.epochs < LONG_TRAINING
    return f"Training has fewer than {LONG_TRAINING} epochs." * short


def _seeds_of(claim: Claim) -> tuple[int, ...]:
    return tuple(sorted({one.seed for _, one, _ in claim.networks if isinstance(one, Model)}))


def _name(model: Model) -> str:
    return f"{display_name(model.arch)} ({training_name(model, with_budget=True)})"


def _empty_contrast(claim: Claim) -> str:
    for _, quantity in claim.parts:
        totals: defaultdict[str, float] = defaultdict(float)
        for weight, one in quantity.terms:
            with_itself = len(one.sources) == 2 and one.sources[0] == one.sources[1]
            totals[one.digest] += 0 if with_itself else weight
        if not any(round(total, 9) for total in totals.values()):
            return "With these settings, it would compare a result with itself."
    return ""


def _no_evidence(study: Study, results: list[Result]) -> str:
    if study.settings.scale == "demo":
        return "The demo scale is no evidence."
    others = (one for one in results if isinstance(one, Dataset) and not is_official(one))
    return next((f"Not the paper's data: {dataset_name(one)}." for one in others), "")

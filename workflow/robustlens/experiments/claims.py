"""Sets the thresholds that the papers' words are taken to mean, and helps to write claims.

A threshold serves every claim that uses its word. Never move a threshold to suit a result.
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

# These thresholds are for a similarity that ranges from 0 to 1.
CLEARLY = 0.05  # "more", "less", "noticeably"
ABOUT = 0.1  # "the same", "hardly matters": within this either way
ALIKE = 0.8  # "similar", "aligned": above this; "different": below it
UNLIKE = 0.5  # "very dissimilar": below this
# These thresholds are in percentage points of accuracy.
BETTER = 2
FAR_BETTER = 20
MATCHES = 2.5  # the paper's two accuracies for one network lie this far apart

# A network counts as having learnt if its clean accuracy, in percent, is at least this. A robust
# network must also reach half of this accuracy under attack.
LEARNT = 30  # three times chance with ten classes
LEARNT_BY_DATASET = {"tiny-imagenet": 15}

BY_EYE = "It is about what a person sees in a picture."
CONTROL = "Our control"
WIDTH_RATIO = 5  # the paper's widths span a factor of ten
LONG_TRAINING = 50  # epochs; the paper's effects appear between epochs 20 and 50 of 100

Parts = Quantity | Mapping[str, Quantity]


@dataclass(frozen=True)
class Topic:
    """A `Topic` holds the claims about one target. The catalogue sets `origin` to their paper."""

    target: str
    describe: Callable[[Study], Iterator[Claim]]
    origin: str = ""

    def claims(self, study: Study) -> list[Claim]:
        """Return the claims, each averaged over the config's `seeds`."""
        per_seed = [
            tuple(self._completed(claim, seeded) for claim in self.describe(seeded))
            for seeded in study.by_seed
        ]
        return [replace(claim, seeds=_seeds_of(claim)) for claim in over_seeds(per_seed)]

    def _completed(self, claim: Claim, study: Study) -> Claim:
        """Add the claim's target, origin and networks, and any reason why it cannot be decided."""
        seen: set[Path] = set()
        sources = results_in(claim.networks or claim)
        upstream = [spec for result in sources for spec in with_upstream(result, seen)]
        networks = tuple(
            (_name(spec), spec, LEARNT_BY_DATASET.get(spec.dataset.name, LEARNT))
            for spec in upstream
            if isinstance(spec, Model)
        )
        return replace(
            claim,
            targets=(self.target, *claim.targets),
            origin=claim.origin or self.origin,
            networks=networks,
            obstacle=_no_evidence(study, upstream) or claim.obstacle or _empty_contrast(claim),
        )


def about(entry: Entry) -> Callable[[Callable[[Study], Iterator[Claim]]], Topic]:
    """Return a decorator that makes a generator of claims the topic of `entry`."""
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
    """Return a claim that each of `parts` lies within bounds.

    `statement` says the claim in words, and `statistic` says what is measured. The bounds are
    `above` and `below`, which go to `Claim` with the other keywords, or `within`, which is a bound
    on both sides of zero. `also` names further targets whose results the claim reads. `only` lists
    the networks that the claim is about, if its results involve other networks too.
    """
    named = tuple(({"": parts} if isinstance(parts, Quantity) else parts).items())
    bounds: dict[str, Any] = {"above": -within, "below": within} if within else {}
    networks = tuple(("", network, 0) for network in only)  # `Topic.claims` fills in the rest.
    return Claim(
        name, also, origin, statement, statistic, named, networks=networks, **bounds | rest
    )


def measured(name: str, *sources: Result, **details: Any) -> Quantity:
    """Return the statistic `name` of `sources` as a quantity. `details` go to `Statistic`."""
    return Quantity(((1, Statistic(name, sources, **details)),))


def similarity(source: Result, region: Region, layer: str | None = None) -> Quantity:
    """Return the mean similarity over `region` of the comparison `source`, as a quantity."""
    return measured("similarity", source, region=region, layer=layer)


def mean(quantities: Iterable[Quantity]) -> Quantity:
    """Return the mean of `quantities`, which is itself a quantity."""
    listed = list(quantities)
    return Quantity(tuple(term for part in listed for term in part.terms)) * (1 / len(listed))


def panels(entry: Entry, study: Study) -> dict[Any, Any]:
    """Return the panels of the figure `entry`, by name.

    A claim reads its figure's own results, so building the figure is enough to decide the claim.
    """
    grid = entry.describe(study)
    assert isinstance(grid, Grid)
    return {name: panel for name, panel in grid.named.items() if panel}


def matrices(entry: Entry, study: Study) -> dict[Any, Any]:
    """Return the comparison behind each panel of the figure `entry`, by the panel's name.

    For a panel of curves, that is the comparison behind its first curve.
    """
    shown = panels(entry, study).items()
    return {name: getattr(panel, "series", [panel])[0].sources[0] for name, panel in shown}


def as_published(*overrides: Layer) -> Study:
    """Return the study at the `paper` scale, with `overrides` applied to its settings.

    Callers read only its recipes and attacks, so it uses generated digits and needs no dataset.
    """
    return Study(load_settings({"scale": "paper", "datasets": {"digits": 1}}, *overrides))


def training_method(model: Model) -> tuple[object, ...]:
    """Return what must match the paper before a model is compared with a published accuracy.

    That is the architecture, the number of training images, the recipe and the objective.
    """
    part = model.dataset.train_images if model.dataset.source else None
    recipe = replace(model.recipe, validation_images=0)
    return model.arch, part, recipe.digest, model.objective.digest


def too_narrow(widths: tuple[int, ...]) -> str:
    """Return an obstacle if `widths` span too small a range to test a claim, and else ""."""
    short = widths[-1] < WIDTH_RATIO * widths[0]
    return f"The widths span less than a factor of {WIDTH_RATIO}." * short


def too_short(study: Study) -> str:
    """Return an obstacle if training has too few epochs to test a claim, and else ""."""
    short = study.settings.training.epochs < LONG_TRAINING
    return f"Training has fewer than {LONG_TRAINING} epochs." * short


def _seeds_of(claim: Claim) -> tuple[int, ...]:
    return tuple(
        sorted({network.seed for _, network, _ in claim.networks if isinstance(network, Model)})
    )


def _name(model: Model) -> str:
    return f"{display_name(model.arch)} ({training_name(model, with_budget=True)})"


def _empty_contrast(claim: Claim) -> str:
    """Return an obstacle if a part of the claim only compares results with themselves."""
    for _, quantity in claim.parts:
        totals: defaultdict[str, float] = defaultdict(float)
        for weight, statistic in quantity.terms:
            with_itself = (
                len(statistic.sources) == 2 and statistic.sources[0] == statistic.sources[1]
            )
            totals[statistic.digest] += 0 if with_itself else weight
        if not any(round(total, 9) for total in totals.values()):
            return "With these settings, it would compare a result with itself."
    return ""


def _no_evidence(study: Study, results: list[Result]) -> str:
    """Return an obstacle if the scale is `demo`, or if any dataset is not the official set."""
    if study.settings.scale == "demo":
        return "The demo scale is no evidence."
    unofficial = (
        result for result in results if isinstance(result, Dataset) and not is_official(result)
    )
    return next((f"Not the paper's data: {dataset_name(dataset)}." for dataset in unofficial), "")

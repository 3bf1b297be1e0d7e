"""Reproduces Section 7 and Appendix E of Cianfarani et al. 2022: comparing threat models."""

from collections.abc import Iterator
from itertools import combinations, product

from robustlens.experiments.cianfarani2022.regions import DIAGONAL, EARLY, LATE, SAME_LAYER, gap
from robustlens.experiments.claims import (
    ALIKE,
    CLEARLY,
    Topic,
    about,
    claim,
    matrices,
    mean,
    panels,
    similarity,
)
from robustlens.experiments.entries import Entry, Grid, figure
from robustlens.experiments.labels import attack_label, budget, training_name
from robustlens.experiments.layouts import Claim, Heatmap, Quantity, Region
from robustlens.experiments.panels import layer_map
from robustlens.experiments.study import Study
from robustlens.specs import Comparison, Model

# The paper finds that networks are alike within each of these two groups of threat models.
NORMS, WEATHER = ("linf", "l2", "jpeg"), ("gabor", "snow")


@figure(
    "The ℓ∞-robust network against those of the other threat models",
    "Every layer of the ℓ∞ network against every layer of each other robust network, on clean "
    "images.",
)
def fig7(study: Study) -> Grid:
    linf, others = study.model("linf"), (threat for threat in study.threats if threat != "linf")
    return Grid.of({threat: _pair(study, linf, study.model(threat)) for threat in others}, 2)


@figure(
    "Budget against budget at the last feature layer",
    "The pooled features of networks trained at different budgets, and with none.",
)
def fig30(study: Study) -> Grid:
    factors = study.settings.sweeps.budget_factors

    def panel(threat: str) -> Heatmap:
        models = [study.model(), *(study.model(threat, factor=factor) for factor in factors)]
        stores = tuple(study.activations(model) for model in models)
        comparison = Comparison(stores, stores, layers=("avgpool",))
        ticks = ("none", *(budget(study.attack(threat, factor)) for factor in factors))
        axis = "Training ε"
        return Heatmap((comparison,), axis, axis, attack_label(threat), "member", ticks, "avgpool")

    return Grid.of({threat: panel(threat) for threat in study.threats}, 3)


@about(fig30)
def fig30_claims(study: Study) -> Iterator[Claim]:
    # The matrix starts with the standard network, so the smallest budget is its second column.
    second = 1 / len(study.settings.sweeps.budget_factors)
    cell = Region(rows=(0, 0), columns=(second, second))
    similarities = {
        panel.title: similarity(panel.sources[0], cell) for panel in panels(fig30, study).values()
    }
    yield claim(
        "smallest_budget_differs",
        "Even the smallest budget gives other features than standard training.",
        "CKA at the last feature layer, smallest budget to none",
        similarities,
        below=ALIKE,
        only=[
            store.model
            for comparison in matrices(fig30, study).values()
            for store in comparison.left[:2]
        ],
    )


@figure(
    "All pairs of threat models",
    "Every layer of each robust network against every layer of each other, on clean images.",
)
def fig31(study: Study) -> Grid:
    threats = list(study.threats)
    shown = {
        (row, column): _pair(study, study.model(row), study.model(column)) if j <= i else None
        for (i, row), (j, column) in product(enumerate(threats), repeat=2)
    }
    return Grid.of(shown, len(threats))


@about(fig31)
def fig31_claims(study: Study) -> Iterator[Claim]:
    """Yield the claims about groups of threat models. Figure 7 shows four of the same pairs."""
    by_pair = {frozenset(pair): comparison for pair, comparison in matrices(fig31, study).items()}

    def average(pairs: Iterator[tuple[str, str]]) -> Quantity:
        return mean(similarity(by_pair[frozenset(pair)], SAME_LAYER) for pair in pairs)

    between = average(product(NORMS, WEATHER))
    statistic = f"{DIAGONAL}: within the group minus between the two groups"
    yield claim(
        "norms_group",
        "l-inf, l2 and JPEG networks are more like each other than like Snow and Gabor.",
        statistic,
        average(combinations(NORMS, 2)) - between,
        above=CLEARLY,
    )
    yield claim(
        "snow_gabor_group",
        "Snow and Gabor networks are more like each other than like the other three.",
        statistic,
        average(combinations(WEATHER, 2)) - between,
        above=CLEARLY,
    )


@figure(
    "ℓ∞ against JPEG, budget by budget",
    "Layer against layer on clean images, with the training budgets growing down and across.",
)
def fig32(study: Study) -> Grid:
    return _budget_grid(study, "linf", "jpeg")


@figure(
    "ℓ∞ against Snow, budget by budget",
    "Layer against layer on clean images, with the training budgets growing down and across.",
)
def fig33(study: Study) -> Grid:
    return _budget_grid(study, "linf", "snow")


@figure(
    "ℓ∞ against Gabor, budget by budget",
    "Layer against layer on clean images, with the training budgets growing down and across.",
)
def fig34(study: Study) -> Grid:
    return _budget_grid(study, "linf", "gabor")


@figure(
    "Snow against JPEG, budget by budget",
    "Layer against layer on clean images, with the training budgets growing down and across.",
)
def fig35(study: Study) -> Grid:
    return _budget_grid(study, "snow", "jpeg")


@figure(
    "Snow against Gabor, budget by budget",
    "Layer against layer on clean images, with the training budgets growing down and across.",
)
def fig36(study: Study) -> Grid:
    return _budget_grid(study, "snow", "gabor")


def _pair(study: Study, row: Model, column: Model, with_budget: bool = False) -> Heatmap:
    """Return a heatmap of the layers of the model `row` against those of the model `column`."""
    names = training_name(row, with_budget), training_name(column, with_budget)
    return layer_map(study.activations(row), study.activations(column), names=names)


def _budget_grid(study: Study, down: str, across: str) -> Grid:
    """Return a heatmap for each pair of training budgets of the threats `down` and `across`."""
    factors = study.settings.sweeps.budget_factors
    shown = {
        (row, column): _pair(
            study, study.model(down, factor=row), study.model(across, factor=column), True
        )
        for row, column in product(factors, repeat=2)
    }
    return Grid.of(shown, len(factors))


def _budget_claims(entry: Entry) -> Topic:
    """Return the claim that, in a figure from `_budget_grid`, alignment falls as budgets grow."""

    def describe(study: Study) -> Iterator[Claim]:
        shown, factors = matrices(entry, study), study.settings.sweeps.budget_factors
        smallest, largest = shown[factors[0], factors[0]], shown[factors[-1], factors[-1]]
        pair = "_".join(side[0].model.label for side in (smallest.left, smallest.right))
        falls = {
            "all layers": gap(smallest, largest, SAME_LAYER),
            "late minus early": gap(smallest, largest, LATE) - gap(smallest, largest, EARLY),
        }
        yield claim(
            f"budget_parts_{pair}",
            f"{entry.title}: alignment falls with the budget, most in deep layers.",
            f"{DIAGONAL}: smallest budgets minus largest",
            falls,
            above=CLEARLY,
        )

    return about(entry)(describe)


fig32_claims, fig33_claims, fig34_claims, fig35_claims, fig36_claims = map(
    _budget_claims, (fig32, fig33, fig34, fig35, fig36)
)

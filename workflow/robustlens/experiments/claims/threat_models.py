"""Cianfarani et al. 2022: claims about threat models and their budgets."""

from collections.abc import Iterator
from itertools import combinations, product

from robustlens.experiments import threat_models as figures
from robustlens.experiments.claims.regions import DIAGONAL, EARLY, LATE, SAME_LAYER, gap
from robustlens.experiments.claims.wording import (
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
from robustlens.experiments.entries import Entry
from robustlens.experiments.study import Study
from robustlens.layouts import Claim, Quantity, Region

NORMS, WEATHER = ("linf", "l2", "jpeg"), ("gabor", "snow")


@about(figures.fig30)
def fig30(study: Study) -> Iterator[Claim]:
    second = 1 / len(study.settings.sweeps.budget_factors)
    cell = Region(rows=(0, 0), columns=(second, second))
    found = {one.title: similarity(one.sources[0], cell) for one in panels(figures.fig30, study)}
    yield claim(
        "smallest_budget_differs",
        "Even the smallest budget gives other features than standard training.",
        "CKA at the last feature layer, smallest budget to none",
        found,
        below=ALIKE,
        only=[store.model for one in matrices(figures.fig30, study) for store in one.left[:2]],
    )


@about(figures.fig31)
def fig31(study: Study) -> Iterator[Claim]:
    """Figure 7 shows four of these pairs."""
    by_pair = {
        frozenset(side[0].model.label for side in (one.left, one.right)): one
        for one in matrices(figures.fig31, study)
    }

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


def _budgets(entry: Entry) -> Topic:
    def describe(study: Study) -> Iterator[Claim]:
        smallest, *_, largest = 2 * matrices(entry, study)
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


fig32, fig33, fig34, fig35, fig36 = (_budgets(getattr(figures, f"fig{n}")) for n in range(32, 37))

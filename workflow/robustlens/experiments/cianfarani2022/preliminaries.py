"""Reproduces Appendix A of Cianfarani et al. 2022: the threat models, and how stable CKA is."""

from collections.abc import Iterable, Iterator

from robustlens.experiments.cianfarani2022.regions import (
    GAP,
    gap,
)
from robustlens.experiments.claims import (
    CLEARLY,
    CONTROL,
    about,
    claim,
    mean,
    measured,
    panels,
)
from robustlens.experiments.entries import Grid, figure
from robustlens.experiments.labels import attack_name, robustness_name
from robustlens.experiments.layouts import Claim, Heatmap, Quantity
from robustlens.experiments.panels import examples
from robustlens.experiments.study import Study
from robustlens.specs import Comparison, Extraction, Model


@figure(
    "Adversarial examples of each threat model",
    "Four test images, clean and under each attack, with the standard network's answers.",
)
def fig8(study: Study) -> Grid:
    attacks = map(study.attack, study.threats)
    attacked = {attack_name(attack): study.evaluation(study.model(), attack) for attack in attacks}
    return Grid([examples(attacked)], "The network is the standard one.")


@figure(
    "Standard deviation of CKA over training seeds",
    "How much each cell of a network's own heatmap varies when it is trained again.",
)
def fig9(study: Study) -> Grid:
    arch, repeats = study.wrn(study.networks.all_widths[0]), study.settings.sweeps.repeats
    spreads = {
        threat: _spread(
            study.activations(study.model(threat, arch, repeat=n)) for n in range(repeats)
        )
        for threat in (None, "linf")
    }
    return Grid.of(spreads)


@about(fig9)
def fig9_claims(study: Study) -> Iterator[Claim]:
    shown = panels(fig9, study)
    standard, robust = shown[None].sources, shown["linf"].sources
    yield claim(
        "seeds_agree",
        "CKA hardly depends on the training seed.",
        "Standard deviation of a cell's CKA over seeds, averaged",
        {
            "standard": measured("spread_over_seeds", *standard),
            "robust": measured("spread_over_seeds", *robust),
        },
        below=CLEARLY,
    )
    over_seeds = Quantity(mean(map(gap, robust, standard)).terms, seeds=len(robust))
    yield claim(
        "long_range_seeds",
        "Robust networks are more alike across distant layers, whatever the seed.",
        GAP,
        over_seeds,
        above=CLEARLY,
        origin=CONTROL,
    )


@figure(
    "Standard deviation of online CKA over evaluations",
    "How much each cell of a network's own heatmap varies when the images are dealt into other "
    "batches.",
)
def fig10(study: Study) -> Grid:
    repeats = study.settings.sweeps.repeats
    spreads = {
        threat: _spread(study.activations(study.model(threat), seed=n) for n in range(repeats))
        for threat in (None, "linf")
    }
    return Grid.of(spreads, note=f"Evaluations: {repeats}, each with its own shuffle into batches.")


@about(fig10)
def fig10_claims(study: Study) -> Iterator[Claim]:
    spreads = {
        panel.title: measured("spread_over_shuffles", *panel.sources)
        for panel in panels(fig10, study).values()
    }
    yield claim(
        "shuffles_agree",
        "Online CKA varies very little between evaluations.",
        "Standard deviation of a cell's CKA over shuffles, averaged",
        spreads,
        below=CLEARLY / 5,
    )


def _spread(repeats: Iterable[Extraction]) -> Heatmap:
    """Return a heatmap of the standard deviation, over `repeats`, of a store's CKA with itself."""
    stores = list(repeats)
    assert isinstance(stores[0].model, Model)
    comparisons = tuple(Comparison((store,), (store,)) for store in stores)
    return Heatmap(comparisons, "", "", robustness_name(stores[0].model))

"""Cianfarani et al. 2022, Appendix A: the threat models, and how stable CKA is."""

from collections.abc import Iterable, Mapping

from robustlens.experiments.entries import Grid, figure
from robustlens.experiments.labels import attack_name, robustness_name
from robustlens.experiments.study import Study
from robustlens.layouts import Examples, Heatmap
from robustlens.specs import Comparison, Evaluation, Extraction, Model

EXAMPLE_IMAGES = 4


@figure(
    "Adversarial examples of each threat model",
    "Four test images, clean and under each attack, with the standard network's answers.",
)
def fig8(study: Study) -> Grid:
    attacks = map(study.attack, study.threats)
    attacked = {attack_name(one): study.evaluation(study.model(), one) for one in attacks}
    return Grid([examples(attacked)], "The network is the standard one.")


@figure(
    "Standard deviation of CKA over training seeds",
    "How much each cell of a network's own heatmap varies when it is trained again.",
)
def fig9(study: Study) -> Grid:
    arch, repeats = study.wrn(study.networks.all_widths[0]), study.settings.sweeps.repeats
    panels = [
        _spread(study.activations(study.model(threat, arch, repeat=n)) for n in range(repeats))
        for threat in (None, "linf")
    ]
    return Grid([panels], f"Seeds: {repeats}.")


@figure(
    "Standard deviation of online CKA over evaluations",
    "How much each cell of a network's own heatmap varies when the images are dealt into other "
    "batches.",
)
def fig10(study: Study) -> Grid:
    repeats = study.settings.sweeps.repeats
    panels = [
        _spread(study.activations(study.model(threat), seed=n) for n in range(repeats))
        for threat in (None, "linf")
    ]
    return Grid([panels], f"Evaluations: {repeats}, each with its own shuffle into batches.")


def examples(attacked: Mapping[str, Evaluation]) -> list[Examples]:
    """The clean images, then a column for each of `attacked` under its key."""
    first = next(iter(attacked.values()))
    data = first.model.dataset
    columns = [Examples(title, one, data, EXAMPLE_IMAGES) for title, one in attacked.items()]
    return [Examples("Clean", first, data, EXAMPLE_IMAGES, attacked=False), *columns]


def _spread(repeats: Iterable[Extraction]) -> Heatmap:
    stores = list(repeats)
    assert isinstance(stores[0].model, Model)
    comparisons = tuple(Comparison((store,), (store,)) for store in stores)
    return Heatmap(comparisons, "", "", robustness_name(stores[0].model))

"""Cianfarani et al. 2022, Appendix A: the threat models, accuracies, and how stable CKA is."""

from collections.abc import Iterable, Mapping

from robustlens.experiments.entries import Cells, Grid, Rows, figure, table
from robustlens.experiments.labels import attack_name, robustness_name
from robustlens.experiments.study import Study
from robustlens.layouts import Examples, Heatmap, Statistic
from robustlens.specs import Attack, Comparison, Evaluation, Extraction, Model

EXAMPLE_IMAGES = 4


@figure("Adversarial examples of each threat model")
def fig8(study: Study) -> Grid:
    attacks = map(study.attack, study.threats)
    attacked = {attack_name(one): study.evaluation(study.model(), one) for one in attacks}
    return Grid([examples(attacked)], "The network is the standard one.")


@figure("Standard deviation of CKA over training seeds")
def fig9(study: Study) -> Grid:
    arch, repeats = study.wrn(study.networks.all_widths[0]), study.settings.sweeps.repeats
    panels = [
        _spread(study.activations(study.model(threat, arch, repeat=n)) for n in range(repeats))
        for threat in (None, "linf")
    ]
    return Grid([panels], f"Seeds: {repeats}.")


@figure("Standard deviation of online CKA over evaluations")
def fig10(study: Study) -> Grid:
    repeats = study.settings.sweeps.repeats
    panels = [
        _spread(study.activations(study.model(threat), seed=n) for n in range(repeats))
        for threat in (None, "linf")
    ]
    return Grid([panels], f"Evaluations: {repeats}, each with its own shuffle into batches.")


@table("Accuracy of each threat model's network, clean and under its own attack")
def table2(study: Study) -> Rows:
    columns = {
        "threat": "Threat model",
        "clean_train": "Clean train",
        "clean_val": "Clean val.",
        "adv_train": "Adv. train",
        "adv_val": "Adv. val.",
    }
    standard: Cells = ["none", *_accuracies(study, study.model(), None), None, None]
    robust: list[Cells] = [
        [threat, *_accuracies(study, study.model(threat), study.attack(threat))]
        for threat in study.threats
    ]
    return Rows(columns, [standard, *robust])


@table("Accuracy of standard and l-inf robust networks by width")
def table3(study: Study) -> Rows:
    columns = {
        "width": "Width",
        "standard_clean_train": "Standard train",
        "standard_clean_val": "Standard val.",
        "robust_clean_train": "Robust train",
        "robust_clean_val": "Robust val.",
        "robust_adv_train": "Robust adv. train",
        "robust_adv_val": "Robust adv. val.",
    }
    rows: list[Cells] = [
        [
            str(width),
            *_accuracies(study, study.model(None, study.wrn(width)), None),
            *_accuracies(study, study.model("linf", study.wrn(width)), study.attack("linf")),
        ]
        for width in study.networks.all_widths
    ]
    return Rows(columns, rows)


@table("What robust training gains: accuracy under each attack, with and without it")
def robustness_gain(study: Study) -> Rows:
    columns = {"threat": "Attack", "standard_adv_val": "Standard", "robust_adv_val": "Robust"}

    def attacked(model: Model, threat: str) -> Statistic:
        return Statistic("accuracy", (study.evaluation(model, study.attack(threat)),))

    rows: list[Cells] = [
        [threat, attacked(study.model(), threat), attacked(study.model(threat), threat)]
        for threat in study.threats
    ]
    return Rows(columns, rows)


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


def _accuracies(study: Study, model: Model, attack: Attack | None) -> list[Statistic]:
    """Clean on the training and test images; then, with an attack, the same under it."""
    evaluations = [study.evaluation(model, attack, split) for split in ("train", "test")]
    names = ("clean_accuracy", "accuracy") if attack else ("clean_accuracy",)
    return [Statistic(name, (evaluation,)) for name in names for evaluation in evaluations]

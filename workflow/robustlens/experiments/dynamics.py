"""Cianfarani et al. 2022, Section 5 and Appendix D: representations over the course of training."""

from dataclasses import replace

from robustlens.errors import RobustlensError
from robustlens.experiments.entries import Grid, figure
from robustlens.experiments.labels import NAMES, robustness_name, training_name
from robustlens.experiments.study import Study
from robustlens.layouts import Curves, Heatmap, Series
from robustlens.models.names import display_name
from robustlens.specs import Attack, Comparison, Extraction, Freeze, Model

BLOCK_OUTPUTS = ("block1", "block2", "block3", "avgpool")
TO_FINAL = "CKA to final"


@figure(
    "Convergence under standard training, PGD training and TRADES",
    "Each block after each epoch against itself after the last, with the validation loss.",
)
def fig6(study: Study) -> Grid:
    arch = study.wrn(study.networks.method_width)
    models = {
        "Standard": study.model(None, arch),
        "PGD": study.model("linf", arch),
        "TRADES": study.trades(arch),
    }
    return Grid([[_convergence(study, model, title) for title, model in models.items()]])


@figure(
    "Epoch against epoch at the last feature layer, by width",
    "The pooled features after each epoch against those after every other: standard, robust, and "
    "robust under attack.",
)
def fig25(study: Study) -> Grid:
    def panel(threat: str | None, attack: Attack | None, width: int) -> Heatmap:
        model = study.model(threat, study.wrn(width))
        comparison = _epoch_pairs(study.history(model, BLOCK_OUTPUTS, attack))
        inputs = "adversarial" if attack else "clean"
        title = f"{robustness_name(model)}, {inputs} inputs\n{display_name(model.arch)}"
        return Heatmap((comparison,), "Epoch", "Epoch", title, "epoch", layer="avgpool")

    rows = [(None, None), ("linf", None), ("linf", study.attack("linf"))]
    return Grid([[panel(*row, width) for width in study.networks.shown_widths] for row in rows])


@figure(
    "Convergence and overfitting, by width and budget",
    "Each block after each epoch against itself after the last, with the validation loss. A row "
    "for each budget.",
)
def fig26(study: Study) -> Grid:
    def panel(factor: float, width: int) -> Curves:
        model = study.model("linf" if factor else None, study.wrn(width), factor)
        title = f"{training_name(model, with_budget=True)}, {display_name(model.arch)}"
        return _convergence(study, model, title)

    factors, widths = (0, *study.settings.sweeps.budget_factors), study.networks.shown_widths
    return Grid([[panel(factor, width) for width in widths] for factor in factors])


@figure(
    "Convergence under l-inf, JPEG and Gabor training",
    "Each block after each epoch against itself after the last, with the validation loss.",
)
def fig27(study: Study) -> Grid:
    threats = ("linf", "jpeg", "gabor")
    return Grid([[_convergence(study, study.model(threat), NAMES[threat]) for threat in threats]])


@figure(
    "Convergence of block 1's convolutions, on adversarial inputs",
    "Each convolution after each epoch against itself after the last.",
)
def fig28(study: Study) -> Grid:
    model = study.model("linf", study.wrn(study.networks.method_width))
    layers = [f"{unit}.conv{number}" for unit in study.unit_names(1) for number in (1, 2)]
    comparison = _epoch_pairs(study.history(model, layers, study.attack("linf")))
    series = tuple(Series(layer, "to_final", (comparison,), layer) for layer in layers)
    return Grid([[Curves(robustness_name(model), series, "Epoch", TO_FINAL)]])


@figure(
    "Best adversarial accuracy when block 1 is frozen at an epoch",
    "Each point is a run whose first block stops learning after that epoch.",
)
def fig29(study: Study) -> Grid:
    model = study.model("linf", study.wrn(study.networks.method_width))
    epochs = study.settings.sweeps.freeze_epochs
    if epochs[-1] >= model.recipe.epochs:
        raise RobustlensError(
            f"sweeps.freeze_epochs includes {epochs[-1]}, but training.epochs is "
            f"{model.recipe.epochs}. Freeze before the last epoch."
        )
    frozen = tuple(replace(model, freeze=Freeze("block1", epoch)) for epoch in epochs)
    column = "adversarial_val_accuracy"
    series = (
        Series("Block 1 frozen", "best", frozen, column, epochs),
        Series("Never frozen", "best", (model,) * len(epochs), column, epochs),
    )
    labels = "Last epoch that trains block 1", "Best later adversarial accuracy (%)"
    panel = Curves(robustness_name(model), series, *labels, top=None)
    note = f"Validation: the training attack, on up to {model.recipe.validation_images:,} images."
    return Grid([[panel]], note)


def _epoch_pairs(history: Extraction) -> Comparison:
    return Comparison((history,), (history,))


def _convergence(study: Study, model: Model, title: str) -> Curves:
    comparison = _epoch_pairs(study.history(model, BLOCK_OUTPUTS))
    series = [Series(layer, "to_final", (comparison,), layer) for layer in BLOCK_OUTPUTS]
    for kind in ("clean", "adversarial") if model.objective.attack else ("clean",):
        label = f"{kind} loss"
        series.append(Series(label, "history", (model,), f"{kind}_val_loss", right_axis=True))
    return Curves(title, tuple(series), "Epoch", TO_FINAL, "Val. loss")

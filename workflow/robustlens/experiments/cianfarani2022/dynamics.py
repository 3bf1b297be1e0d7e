"""Reproduces Section 5 and Appendix D of Cianfarani et al. 2022: layers during training."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from operator import itemgetter

from robustlens.errors import RobustlensError
from robustlens.experiments.claims import (
    BETTER,
    CLEARLY,
    MATCHES,
    about,
    claim,
    matrices,
    measured,
    panels,
    similarity,
    too_narrow,
    too_short,
)
from robustlens.experiments.entries import Grid, figure
from robustlens.experiments.labels import attack_label, robustness_name, training_name
from robustlens.experiments.layouts import Claim, Curves, Heatmap, Quantity, Region, Series
from robustlens.experiments.study import Study
from robustlens.models import display_name
from robustlens.specs import Attack, Comparison, Extraction, Freeze, Model

BLOCK_OUTPUTS = ("block1", "block2", "block3", "avgpool")
TO_FINAL = "CKA to final"
DIP = "The largest fall of CKA to the final epoch"
ELBOW = 0.2  # the share of training after which the paper's block 1 has settled: epoch 20 of 100


@figure(
    "Convergence under standard training, PGD training and TRADES",
    "Each block after each epoch against itself after the last, with the validation loss.",
)
def fig6(study: Study) -> Grid:
    arch = study.wrn(study.networks.method_width)
    models = {
        "Standard": study.model(None, arch),
        "PGD": study.model("linf", arch),
        "TRADES": study.trained_with("trades", study.model(None, arch)),
    }
    return Grid.of({title: _convergence(study, model, title) for title, model in models.items()})


@about(fig6)
def fig6_claims(study: Study) -> Iterator[Claim]:
    shown = matrices(fig6, study)
    yield claim(
        "trades_is_steadier",
        "Late layers drift away from their final state more in PGD training than in TRADES.",
        f"{DIP} in block 3, PGD minus TRADES",
        _dip(shown["PGD"]) - _dip(shown["TRADES"]),
        above=CLEARLY,
        obstacle=too_short(study),
    )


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

    rows = {
        "standard": (None, None),
        "robust": ("linf", None),
        "attacked": ("linf", study.attack("linf")),
    }
    widths = study.networks.shown_widths
    shown = {(row, width): panel(*rows[row], width) for row, width in product(rows, widths)}
    return Grid.of(shown, len(widths))


@about(fig25)
def fig25_claims(study: Study) -> Iterator[Claim]:
    widths = study.networks.shown_widths
    dips = {name: _dip(source, "avgpool") for name, source in matrices(fig25, study).items()}
    narrow, wide = widths[0], widths[-1]
    statistic, obstacle = f"{DIP} at the last feature layer", too_short(study) or too_narrow(widths)
    yield claim(
        "wide_robust_dips",
        "A wide robust network strays from its final features in mid-training.",
        statistic,
        {"clean": dips["robust", wide], "attacked": dips["attacked", wide]},
        above=CLEARLY,
        obstacle=obstacle,
    )
    yield claim(
        "others_are_steady",
        "A narrow robust network and a wide standard one converge steadily.",
        statistic,
        {"narrow robust": dips["robust", narrow], "wide standard": dips["standard", wide]},
        below=CLEARLY,
        obstacle=obstacle,
    )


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
    return Grid.of({place: panel(*place) for place in product(factors, widths)}, len(widths))


@about(fig26)
def fig26_claims(study: Study) -> Iterator[Claim]:
    widths, factors = study.networks.shown_widths, study.settings.sweeps.budget_factors
    shown, obstacle = matrices(fig26, study), too_short(study) or too_narrow(widths)
    usual = shown[min(factors, key=lambda factor: abs(factor - 1)), widths[-1]]
    largest = shown[factors[-1], widths[-1]]
    yield claim(
        "late_layers_unsettle",
        "In a wide robust network, late layers drift from their final state more than early ones.",
        f"{DIP}, block 3 minus block 1",
        _dip(usual) - _dip(usual, "block1"),
        above=CLEARLY,
        obstacle=obstacle,
    )
    yield claim(
        "unsettled_after_overfitting",
        "A wide robust network drifts away from its final state once it overfits.",
        f"{DIP} in block 3, after the lowest adversarial validation loss minus before it",
        measured("dip_after_overfitting", usual, usual.left[0].model, layer="block3"),
        above=CLEARLY,
        obstacle=obstacle,
    )
    yield claim(
        "large_budgets_unsettle_early",
        "The largest budget unsettles earlier layers too.",
        f"{DIP} in block 2, largest budget minus the usual one",
        _dip(largest, "block2") - _dip(usual, "block2"),
        above=CLEARLY,
        obstacle=obstacle,
    )
    yield claim(
        "large_budgets_unsettle_sooner",
        "The largest budget unsettles a wide network sooner.",
        f"{DIP} in block 3 within a fifth of training, largest budget minus the usual one",
        _dip(largest, until=ELBOW) - _dip(usual, until=ELBOW),
        above=CLEARLY,
        obstacle=obstacle,
    )
    yield claim(
        "narrow_is_steady",
        "The narrowest robust network converges steadily at every budget.",
        f"{DIP} in block 3",
        {f"{factor:g} times eps": _dip(shown[factor, widths[0]]) for factor in factors},
        below=CLEARLY,
        obstacle=obstacle,
    )


@figure(
    "Convergence under ℓ∞, JPEG and Gabor training",
    "Each block after each epoch against itself after the last, with the validation loss.",
)
def fig27(study: Study) -> Grid:
    threats = ("linf", "jpeg", "gabor")
    return Grid.of(
        {
            threat: _convergence(study, study.model(threat), attack_label(threat))
            for threat in threats
        }
    )


@about(fig27)
def fig27_claims(study: Study) -> Iterator[Claim]:
    linf, jpeg, gabor = itemgetter("linf", "jpeg", "gabor")(matrices(fig27, study))
    order = {
        "JPEG minus l-inf": _dip(jpeg) - _dip(linf),
        "l-inf minus Gabor": _dip(linf) - _dip(gabor),
    }
    yield claim(
        "gabor_is_mildest",
        "Block 3 drifts from its final state most in JPEG training and least in Gabor training.",
        f"{DIP} in block 3",
        order,
        above=CLEARLY,
        obstacle=too_short(study),
    )
    sources = {"l-inf": linf, "JPEG": jpeg, "Gabor": gabor}
    yield claim(
        "early_layers_steadier",
        "Under every threat model, early layers drift from their final state less than late ones.",
        f"{DIP}, block 3 minus block 1",
        {name: _dip(source) - _dip(source, "block1") for name, source in sources.items()},
        above=CLEARLY,
        obstacle=too_short(study),
    )


@figure(
    "Convergence of block 1's convolutions, on adversarial inputs",
    "Each convolution after each epoch against itself after the last.",
)
def fig28(study: Study) -> Grid:
    model = study.model("linf", study.wrn(study.networks.method_width))
    layers = [f"{unit}.conv{number}" for unit in study.unit_names(1) for number in (1, 2)]
    comparison = _epoch_pairs(study.history(model, layers, study.attack("linf")))
    series = tuple(Series(layer, "to_final", (comparison,), layer) for layer in layers)
    return Grid.of({"block1": Curves(robustness_name(model), series, "Epoch", TO_FINAL, top=None)})


@about(fig28)
def fig28_claims(study: Study) -> Iterator[Claim]:
    panel, epochs = panels(fig28, study)["block1"], study.settings.training.epochs

    def to_final(source: Comparison, layer: str, epoch: int) -> Quantity:
        position = (max(epoch, 1) - 1) / max(epochs - 1, 1)
        return similarity(source, Region(rows=(position, position), columns=(1, 1)), layer)

    bends = {}
    for series in panel.series[1:]:
        first, elbow, last = (
            to_final(series.sources[0], series.key, epoch)
            for epoch in (1, round(ELBOW * epochs), epochs)
        )
        bends[series.key] = (elbow - first) - (last - elbow)
    yield claim(
        "early_elbow",
        "Block 1's convolutions, but for the first, settle within a fifth of training.",
        "Rise of CKA to the final epoch, in the first fifth minus the rest",
        bends,
        above=CLEARLY,
        obstacle=too_short(study),
    )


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
        Series("Block 1 frozen", "best", frozen, column, epochs, dataset=model.dataset),
        Series(
            "Never frozen", "best", (model,) * len(epochs), column, epochs, dataset=model.dataset
        ),
    )
    labels = "Last epoch that trains block 1", "Best later adversarial accuracy (%)"
    panel = Curves(robustness_name(model), series, *labels, top=None)
    note = f"Validation: the training attack, on up to {model.recipe.validation_images:,} images."
    return Grid.of({"block1": panel}, note=note)


@about(fig29)
def fig29_claims(study: Study) -> Iterator[Claim]:
    panel, elbow = panels(fig29, study)["block1"], ELBOW * study.settings.training.epochs
    runs = dict(zip(panel.series[0].x, panel.series[0].sources, strict=True))
    middle = min(runs, key=lambda epoch: abs(epoch - elbow))

    def gain(before: int, after: int) -> Quantity:
        return measured("freezing_gain", runs[after], runs[before])

    statistic = "Best adversarial validation accuracy after the freeze"
    yield claim(
        "early_freezing_hurts",
        "Freezing block 1 at the start costs accuracy.",
        f"{statistic}, at a fifth of training minus the earliest",
        gain(min(runs), middle),
        above=BETTER,
        obstacle=too_short(study),
    )
    yield claim(
        "later_freezing_is_free",
        "Freezing block 1 later than a fifth of the way through training gains no accuracy.",
        f"{statistic}, the latest minus at a fifth of training",
        gain(middle, max(runs)),
        within=MATCHES,
        obstacle=too_short(study),
    )


def _epoch_pairs(history: Extraction) -> Comparison:
    return Comparison((history,), (history,))


def _convergence(study: Study, model: Model, title: str) -> Curves:
    """Return curves of each block's CKA to its final state by epoch, with the validation losses."""
    comparison = _epoch_pairs(study.history(model, BLOCK_OUTPUTS))
    series = [Series(layer, "to_final", (comparison,), layer) for layer in BLOCK_OUTPUTS]
    for kind in ("clean", "adversarial") if model.objective.attack else ("clean",):
        label = f"{kind} loss"
        series.append(Series(label, "history", (model,), f"{kind}_val_loss", right_axis=True))
    return Curves(title, tuple(series), "Epoch", TO_FINAL, "Val. loss")


def _dip(source: Comparison, layer: str = "block3", until: float = 1) -> Quantity:
    """Return the largest fall in a layer's CKA to its final state, from any epoch to a later one.

    Only the first share `until` of the epochs counts.
    """
    return measured("dip", source, layer=layer, region=Region(rows=(0, until)))

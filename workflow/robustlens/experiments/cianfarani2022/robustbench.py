"""Reproduces Figures 15 and 18 of Cianfarani et al. 2022 on RobustBench's networks or stand-ins."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from robustlens.experiments.cianfarani2022.regions import (
    GAP,
    gap,
)
from robustlens.experiments.claims import (
    CLEARLY,
    about,
    claim,
    panels,
)
from robustlens.experiments.entries import Entry, Grid, figure
from robustlens.experiments.labels import robustness_name
from robustlens.experiments.layouts import Claim, Heatmap
from robustlens.experiments.panels import layer_map
from robustlens.experiments.study import Study
from robustlens.models import display_name
from robustlens.specs import Model

KINDS = ("standard", "corruption-robust", "robust")
STAND_INS = "Locally trained networks stand in for RobustBench's."


@figure(
    "RobustBench's adversarially trained networks",
    "A standard network and several robust ones, each against itself.",
)
def fig15(study: Study) -> Grid:
    bench = study.settings.robustbench
    if not bench.stand_ins:
        return _checkpoints(study, {"standard": [bench.baseline], "robust": bench.adversarial})
    widest = study.wrn(study.networks.shown_widths[-1])
    robust = [study.model("linf", arch) for arch in (study.wrn(), widest, f"dm-{study.wrn()}")]
    trades = study.trained_with("trades", study.model(None, study.wrn(study.networks.method_width)))
    grid = _stand_ins(study, {"standard": [study.model()], "robust": [*robust, trades]})
    return replace(grid, title="A standard network and several adversarially trained ones")


@about(fig15)
def fig15_claims(study: Study) -> Iterator[Claim]:
    (standard,) = _of_kind("standard", fig15, study).values()
    gaps = {
        title: gap(robust, standard) for title, robust in _of_kind("robust", fig15, study).items()
    }
    yield claim(
        "long_range_robustbench",
        "RobustBench's robust networks lack a standard network's blocks.",
        GAP,
        gaps,
        above=CLEARLY,
        obstacle=STAND_INS * study.settings.robustbench.stand_ins,
    )


@figure(
    "Networks robust to common corruptions",
    "A standard, a corruption-robust and an adversarially robust network, each against itself.",
)
def fig18(study: Study) -> Grid:
    bench = study.settings.robustbench
    if bench.stand_ins:
        models = study.model(), study.trained_with("augmix"), study.model("linf")
        return _stand_ins(study, {kind: [model] for kind, model in zip(KINDS, models, strict=True)})
    keys = [bench.baseline], bench.corruption, bench.adversarial[:1]
    return _checkpoints(study, dict(zip(KINDS, keys, strict=True)))


@about(fig18)
def fig18_claims(study: Study) -> Iterator[Claim]:
    (robust,) = _of_kind("robust", fig18, study).values()
    corrupted = _of_kind("corruption-robust", fig18, study)
    gaps = {title: gap(robust, source) for title, source in corrupted.items()}
    yield claim(
        "corruptions_matter_less",
        "Robustness to common corruptions raises long-range similarity less.",
        GAP.replace("standard", "corruption-robust"),
        gaps,
        above=CLEARLY,
        obstacle=STAND_INS * study.settings.robustbench.stand_ins,
    )


def _checkpoints(study: Study, keys: Mapping[str, Sequence[str]]) -> Grid:
    """Return a heatmap of each RobustBench model in `keys`, which lists the models by kind."""

    def panel(key: str) -> Heatmap:
        entry = study.settings.robustbench.models[key]
        measure = "corrupted" if entry.threat == "corruptions" else "robust"
        title = f"{key}\n{entry.robust_accuracy:.2f}% {measure}"
        return layer_map(study.activations(study.imported(key)), title=title)

    note = "Our own choice of RobustBench models, not the paper's; accuracies as published there."
    return Grid.of({(kind, key): panel(key) for kind in keys for key in keys[kind]}, 3, note)


def _stand_ins(study: Study, models: Mapping[str, Sequence[Model]]) -> Grid:
    """Return a heatmap of each locally trained stand-in in `models`, which lists them by kind."""

    def panel(model: Model) -> Heatmap:
        title = f"Stand-in: {robustness_name(model)}\n{display_name(model.arch)}"
        return layer_map(study.activations(model), title=title)

    note = "Stand-ins: trained locally, in place of RobustBench's checkpoints."
    return Grid.of(
        {(kind, model): panel(model) for kind in models for model in models[kind]}, 3, note
    )


def _of_kind(kind: str, entry: Entry, study: Study) -> dict[str, Any]:
    """Return the comparisons in the figure's panels for networks of `kind`, by panel title."""
    shown = panels(entry, study)
    return {
        panel.title: panel.sources[0]
        for (panel_kind, _), panel in shown.items()
        if panel_kind == kind
    }

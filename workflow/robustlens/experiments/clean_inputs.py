"""Cianfarani et al. 2022, Section 3 and Appendix B: representations of clean images."""

from robustlens.experiments.entries import Grid, figure, layer_map, wrapped
from robustlens.experiments.labels import dataset_name, robustness_name
from robustlens.experiments.study import CIFAR10, LARGE_DATASETS, Study
from robustlens.layouts import Curves, Heatmap, Panel, Series
from robustlens.models.names import display_name
from robustlens.specs import Comparison, Model

STAND_IN_NOTE = "Stand-ins: trained locally, in place of RobustBench's checkpoints."


@figure(
    "Layer against layer in standard and robust networks",
    "Standard, l-inf and l2 networks, each against itself; then standard against l-inf. "
    "Brightness far from the diagonal means that distant layers are alike.",
)
def fig2(study: Study) -> Grid:
    models = [study.model(threat) for threat in (None, "linf", "l2")]
    alone = [
        layer_map(study.activations(model), title=f"({letter}) {robustness_name(model)}")
        for letter, model in zip("abc", models, strict=True)
    ]
    standard, robust = (study.activations(model) for model in models[:2])
    return Grid(wrapped([*alone, layer_map(standard, robust, "(d) Standard against robust")], 2))


@figure(
    "A ResNet's layers under CKA, SVCCA and Procrustes",
    "A standard and a robust ResNet, each against itself, with a row for each metric.",
)
def fig11(study: Study) -> Grid:
    def panel(threat: str | None, metric: str) -> Heatmap:
        model = study.model(threat, study.networks.resnets[0])
        store = study.activations(model) if metric == "cka" else study.raw_activations(model)
        return layer_map(store, title=robustness_name(model), metric=metric)

    metrics = ("cka", "svcca", "procrustes")
    return Grid([[panel(threat, metric) for threat in (None, "linf")] for metric in metrics])


@figure(
    "Standard ResNets on Imagenette and Imagewoof",
    "Each network against itself, with a row for each dataset.",
)
def fig12(study: Study) -> Grid:
    return _resnets(study, None)


@figure(
    "Robust ResNets on Imagenette and Imagewoof",
    "Each l-inf robust network against itself, with a row for each dataset.",
)
def fig13(study: Study) -> Grid:
    return _resnets(study, "linf")


@figure(
    "PGD training against TRADES",
    "Either network against itself, and then one against the other, on clean images.",
)
def fig14(study: Study) -> Grid:
    arch = study.wrn(study.networks.method_width)
    pgd, trades = (
        study.activations(study.model("linf", arch)),
        study.activations(study.trades(arch)),
    )
    across = layer_map(trades, pgd, "TRADES against PGD", names=("TRADES", "PGD"))
    return Grid([[layer_map(pgd, title="PGD"), layer_map(trades, title="TRADES"), across]])


@figure(
    "RobustBench's adversarially trained networks",
    "A standard network and several robust ones, each against itself.",
)
def fig15(study: Study) -> Grid:
    bench = study.settings.robustbench
    if not bench.stand_ins:
        return _checkpoints(study, [bench.baseline, *bench.adversarial])
    widest = study.wrn(study.networks.shown_widths[-1])
    robust = [study.model("linf", arch) for arch in (study.wrn(), widest, f"dm-{study.wrn()}")]
    trades = study.trades(study.wrn(study.networks.method_width))
    return _stand_ins(study, [study.model(), *robust, trades])


@figure(
    "Width against width, at each unit's last convolution",
    "Networks of different widths against each other at one layer per panel: standard first, "
    "then robust.",
)
def fig16(study: Study) -> Grid:
    widths = study.networks.all_widths
    layers = tuple(f"{unit}.conv2" for block in (1, 2, 3) for unit in study.unit_names(block))
    grid: list[list[Panel]] = []
    for threat in (None, "linf"):
        models = [study.model(threat, study.wrn(width)) for width in widths]
        stores = tuple(study.activations(model) for model in models)
        comparison = Comparison(stores, stores, layers=layers)
        ticks, name = tuple(map(str, widths)), robustness_name(models[0])
        panels = [
            Heatmap((comparison,), "Width", "Width", f"{name}\n{layer}", "member", ticks, layer)
            for layer in reversed(layers)
        ]
        grid += wrapped(panels, 3 if len(panels) % 4 else 4)
    return Grid(grid)


@figure(
    "Networks robust to common corruptions",
    "A standard, a corruption-robust and an adversarially robust network, each against itself.",
)
def fig18(study: Study) -> Grid:
    bench = study.settings.robustbench
    if bench.stand_ins:
        return _stand_ins(study, [study.model(), study.augmix(), study.model("linf")])
    return _checkpoints(study, [bench.baseline, *bench.corruption, bench.adversarial[0]])


@figure(
    "Same-class share of CKA, by layer",
    "The part of a layer's CKA with itself that comes from pairs of images of one class.",
)
def fig19(study: Study) -> Grid:
    def panel(dataset: str) -> Curves:
        arch = study.wrn() if dataset == CIFAR10 else study.networks.resnets[0]
        series = []
        for threat in (None, "linf"):
            model = study.model(threat, arch, dataset=dataset)
            stores = (study.activations(model),)
            share = Comparison(stores, stores, "same-class")
            series.append(Series(robustness_name(model), "diagonal", (share,)))
        title = f"{dataset_name(study.dataset(dataset), dataset)}\n{display_name(arch)}"
        return Curves(title, tuple(series), "Layer", "Same-class share")

    return Grid([[panel(dataset) for dataset in (CIFAR10, *LARGE_DATASETS)]])


def _resnets(study: Study, threat: str | None) -> Grid:
    def panel(dataset: str, arch: str) -> Heatmap:
        model = study.model(threat, arch, dataset=dataset)
        title = f"{dataset_name(model.dataset, dataset)}\n{display_name(arch)}"
        return layer_map(study.activations(model), title=title)

    resnets = study.networks.resnets
    return Grid([[panel(dataset, arch) for arch in resnets] for dataset in LARGE_DATASETS])


def _checkpoints(study: Study, keys: list[str]) -> Grid:
    def panel(key: str) -> Heatmap:
        entry = study.settings.robustbench.models[key]
        measure = "corrupted" if entry.threat == "corruptions" else "robust"
        title = f"{key}\n{entry.robust_accuracy:.2f}% {measure}"
        return layer_map(study.activations(study.imported(key)), title=title)

    note = "Our own choice of RobustBench models, not the paper's; accuracies as published there."
    return Grid(wrapped([panel(key) for key in keys], 3), note)


def _stand_ins(study: Study, models: list[Model]) -> Grid:
    panels = [
        layer_map(
            study.activations(model),
            title=f"Stand-in: {robustness_name(model)}\n{display_name(model.arch)}",
        )
        for model in dict.fromkeys(models)
    ]
    return Grid(wrapped(panels, 3), STAND_IN_NOTE)

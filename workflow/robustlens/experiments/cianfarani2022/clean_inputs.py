"""Reproduces Section 3 and Appendix B of Cianfarani et al. 2022: layers on clean images."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from robustlens.experiments.cianfarani2022.regions import (
    ALL_PAIRS,
    APART,
    DIAGONAL,
    EARLY,
    EVERYWHERE,
    GAP,
    LATE,
    OFF_DIAGONAL,
    SAME_LAYER,
    gap,
)
from robustlens.experiments.claims import (
    ABOUT,
    ALIKE,
    BY_EYE,
    CLEARLY,
    UNLIKE,
    about,
    claim,
    matrices,
    mean,
    panels,
    similarity,
    too_narrow,
)
from robustlens.experiments.entries import Grid, figure
from robustlens.experiments.labels import dataset_name, robustness_name
from robustlens.experiments.layouts import Claim, Curves, Heatmap, Quantity, Series
from robustlens.experiments.panels import layer_map
from robustlens.experiments.study import CIFAR10, Study
from robustlens.models import display_name
from robustlens.settings.loading import shipped
from robustlens.specs import Comparison

METRICS = ("cka", "svcca", "procrustes")  # the rows of Figure 11
LARGE_DATASETS = ("imagenette", "imagewoof")


@figure(
    "Layer against layer in standard and robust networks",
    "Standard and robust networks, each against itself; then standard against ℓ∞-robust. "
    "Brightness far from the diagonal means that distant layers are alike.",
)
def fig2(study: Study) -> Grid:
    threats = [None, *(threat for threat in ("linf", "l2") if threat in study.threats)]
    models = {threat: study.model(threat) for threat in threats}
    stores = {threat: study.activations(model) for threat, model in models.items()}
    alone = {
        threat: layer_map(stores[threat], title=f"({letter}) {robustness_name(models[threat])}")
        for letter, threat in zip("abc", models, strict=False)
    }
    title = f"({'abcd'[len(alone)]}) Standard against robust"
    shown = alone | {"across": layer_map(stores[None], stores["linf"], title)}
    return Grid.of(shown, 3 if len(shown) == 3 else 2)


@about(fig2)
def fig2_claims(study: Study) -> Iterator[Claim]:
    shown = matrices(fig2, study)
    published = shipped("published")["heatmap"]
    statistic = "CKA of layers a quarter of the network apart or more, robust minus standard"
    yield claim(
        "long_range",
        "An l-inf robust network is more alike across distant layers than a standard one.",
        statistic,
        gap(shown["linf"], shown[None], APART),
        above=CLEARLY,
        published=published["robust_apart"] - published["standard_apart"],
    )
    if "l2" in shown:
        yield claim(
            "long_range_l2",
            "An l2 robust network is more alike across distant layers than a standard one.",
            statistic,
            gap(shown["l2"], shown[None], APART),
            above=CLEARLY,
        )
    yield claim(
        "robust_unlike_standard",
        "Standard and robust networks are very dissimilar.",
        ALL_PAIRS,
        similarity(shown["across"], EVERYWHERE),
        below=UNLIKE,
        published=published["across"],
    )


@figure(
    "A ResNet's layers under CKA, SVCCA and Procrustes",
    "A standard and a robust ResNet, each against itself, with a row for each metric.",
)
def fig11(study: Study) -> Grid:
    def panel(threat: str | None, metric: str) -> Heatmap:
        model = study.model(threat, study.networks.resnets[0])
        store = study.activations(model) if metric == "cka" else study.raw_activations(model)
        return layer_map(store, title=robustness_name(model), metric=metric)

    places = product(METRICS, (None, "linf"))
    return Grid.of({(metric, threat): panel(threat, metric) for metric, threat in places}, 2)


@about(fig11)
def fig11_claims(study: Study) -> Iterator[Claim]:
    shown = matrices(fig11, study)
    gaps = {metric: gap(shown[metric, "linf"], shown[metric, None]) for metric in METRICS}
    yield claim(
        "long_range_metrics",
        "A robust ResNet is more alike across distant layers under CKA, SVCCA and Procrustes.",
        GAP.replace("CKA", "Similarity (from 0 to 1)"),
        gaps,
        above=CLEARLY,
    )
    yield claim("cka_is_clearest", "CKA shows the clearest structure.", "", {}, obstacle=BY_EYE)


@figure(
    "Standard ResNets on Imagenette and Imagewoof",
    "Each network against itself, with a row for each dataset.",
)
def fig12(study: Study) -> Grid:
    return _resnets(study, None)


@figure(
    "Robust ResNets on Imagenette and Imagewoof",
    "Each ℓ∞-robust network against itself, with a row for each dataset.",
)
def fig13(study: Study) -> Grid:
    return _resnets(study, "linf")


@about(fig13)
def fig13_claims(study: Study) -> Iterator[Claim]:
    standard, robust = matrices(fig12, study), panels(fig13, study)
    gaps = {panel.title: gap(panel.sources[0], standard[name]) for name, panel in robust.items()}
    yield claim(
        "long_range_datasets",
        "Robust ResNets are more alike across distant layers on Imagenette and Imagewoof.",
        GAP,
        gaps,
        above=CLEARLY,
        also=("fig12",),
    )


@figure(
    "PGD training against TRADES",
    "Either network against itself, and then one against the other, on clean images.",
)
def fig14(study: Study) -> Grid:
    arch = study.wrn(study.networks.method_width)
    pgd = study.activations(study.model("linf", arch))
    trades = study.activations(study.trained_with("trades", study.model(None, arch)))
    across = layer_map(trades, pgd, "TRADES against PGD", names=("TRADES", "PGD"))
    alone = {"pgd": layer_map(pgd, title="PGD"), "trades": layer_map(trades, title="TRADES")}
    return Grid.of(alone | {"across": across})


@about(fig14)
def fig14_claims(study: Study) -> Iterator[Claim]:
    shown = matrices(fig14, study)
    yield claim(
        "pgd_like_trades",
        "PGD training and TRADES learn similar representations.",
        DIAGONAL,
        similarity(shown["across"], SAME_LAYER),
        above=ALIKE,
    )
    yield claim(
        "trades_long_range",
        "TRADES has the same long-range similarity as PGD training.",
        GAP.replace("robust minus standard", "TRADES minus PGD"),
        gap(shown["trades"], shown["pgd"]),
        within=ABOUT,
    )


@figure(
    "Width against width, at each unit's last convolution",
    "Networks of different widths against each other at one layer per panel: standard first, "
    "then robust.",
)
def fig16(study: Study) -> Grid:
    widths = study.networks.all_widths
    layers = tuple(f"{unit}.conv2" for block in (1, 2, 3) for unit in study.unit_names(block))
    shown: dict[tuple[str | None, str], Heatmap] = {}
    for threat in (None, "linf"):
        models = [study.model(threat, study.wrn(width)) for width in widths]
        stores = tuple(study.activations(model) for model in models)
        comparison = Comparison(stores, stores, layers=layers)
        ticks, name = tuple(map(str, widths)), robustness_name(models[0])
        shown |= {
            (threat, layer): Heatmap(
                (comparison,),
                "Width",
                "Width",
                f"{name}\n{layer}",
                "member",
                ticks,
                layer,
                zoomed=True,
            )
            for layer in reversed(layers)
        }
    return Grid.of(shown, 3 if len(layers) % 4 else 4)


@about(fig16)
def fig16_claims(study: Study) -> Iterator[Claim]:
    shown, obstacle = matrices(fig16, study), too_narrow(study.networks.all_widths)

    def early_minus_late(threat: str | None) -> Quantity:
        early, late = (
            mean(
                similarity(shown[threat, layer], OFF_DIAGONAL, layer)
                for layer in (f"{unit}.conv2" for unit in study.unit_names(block))
            )
            for block in (1, 3)
        )
        return early - late

    statistic = "CKA between widths, block 1 minus block 3"
    yield claim(
        "robust_widths_part_late",
        "Robust networks of different widths are alike early and differ late.",
        statistic,
        early_minus_late("linf"),
        above=CLEARLY,
        obstacle=obstacle,
    )
    yield claim(
        "standard_widths_part_early",
        "Standard networks of different widths differ early and are alike late.",
        statistic,
        early_minus_late(None),
        below=-CLEARLY,
        obstacle=obstacle,
    )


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

    return Grid.of({dataset: panel(dataset) for dataset in (CIFAR10, *LARGE_DATASETS)})


@about(fig19)
def fig19_claims(study: Study) -> Iterator[Claim]:
    shown = panels(fig19, study)
    shares = {
        panel.title: [series.sources[0] for series in panel.series] for panel in shown.values()
    }
    growth = {
        f"{title}, {kind}": similarity(source, LATE) - similarity(source, EARLY)
        for title, pair in shares.items()
        for kind, source in zip(("standard", "robust"), pair, strict=True)
    }
    yield claim(
        "class_share_grows",
        "The same-class share of CKA grows with depth.",
        "Same-class share, the last quarter of the layers minus the first",
        growth,
        above=CLEARLY,
    )
    gaps = {title: gap(robust, standard, LATE) for title, (standard, robust) in shares.items()}
    higher = {(title := shown["imagewoof"].title): gaps.pop(title)}
    statistic = "Same-class share in the last quarter of the layers, robust minus standard"
    yield claim(
        "class_share_lower",
        "The same-class share is lower in robust networks on CIFAR-10 and Imagenette.",
        statistic,
        gaps,
        below=-CLEARLY,
    )
    yield claim(
        "class_share_imagewoof",
        "The same-class share is higher in the robust network on Imagewoof.",
        statistic,
        higher,
        above=CLEARLY,
    )


def _resnets(study: Study, threat: str | None) -> Grid:
    """Return each ResNet's heatmap against itself, with a row for each dataset of large images."""

    def panel(dataset: str, arch: str) -> Heatmap:
        model = study.model(threat, arch, dataset=dataset)
        title = f"{dataset_name(model.dataset, dataset)}\n{display_name(arch)}"
        return layer_map(study.activations(model), title=title)

    resnets = study.networks.resnets
    grid = Grid.of(
        {place: panel(*place) for place in product(LARGE_DATASETS, resnets)}, len(resnets)
    )
    if study.settings.datasets.digits:
        return replace(
            grid, title=f"{'Robust' if threat else 'Standard'} ResNets on generated digits"
        )
    return grid

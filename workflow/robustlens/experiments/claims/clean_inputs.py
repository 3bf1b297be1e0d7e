"""Cianfarani et al. 2022: claims about finished networks on clean images."""

from collections.abc import Iterator

from robustlens.configuration import shipped
from robustlens.experiments import clean_inputs as clean
from robustlens.experiments import groundwork
from robustlens.experiments.claims.regions import (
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
from robustlens.experiments.claims.wording import (
    ABOUT,
    ALIKE,
    BY_EYE,
    CLEARLY,
    CONTROL,
    UNLIKE,
    about,
    claim,
    matrices,
    mean,
    measured,
    panels,
    similarity,
    too_narrow,
)
from robustlens.experiments.similarity_controls import DISTANT, cka_controls, over_training
from robustlens.experiments.study import Study
from robustlens.layouts import Claim, Quantity
from robustlens.specs import Comparison

STAND_INS = "Locally trained networks stand in for RobustBench's."


@about(clean.fig2)
def fig2(study: Study) -> Iterator[Claim]:
    standard, linf, l2, across = matrices(clean.fig2, study)
    published = shipped("published")["heatmap"]
    statistic = "CKA of layers a quarter of the network apart or more, robust minus standard"
    yield claim(
        "long_range",
        "An l-inf robust network is more alike across distant layers than a standard one.",
        statistic,
        gap(linf, standard, APART),
        above=CLEARLY,
        published=published["robust_apart"] - published["standard_apart"],
    )
    yield claim(
        "long_range_l2",
        "An l2 robust network is more alike across distant layers than a standard one.",
        statistic,
        gap(l2, standard, APART),
        above=CLEARLY,
    )
    yield claim(
        "robust_unlike_standard",
        "Standard and robust networks are very dissimilar.",
        ALL_PAIRS,
        similarity(across, EVERYWHERE),
        below=UNLIKE,
        published=published["across"],
    )


@about(cka_controls)
def controls(study: Study) -> Iterator[Claim]:
    (standard, accuracy), (robust, target) = (
        over_training(study, study.model(one)) for one in (None, "linf")
    )
    final = measured("similarity", robust, epoch=target.epochs[-1], region=DISTANT)
    matched = measured("at_matched_accuracy", standard, accuracy, target, region=DISTANT)
    yield claim(
        "long_range_matched",
        "The robust network is more alike across distant layers than a standard one that is as "
        "accurate.",
        f"{GAP} at the epoch of nearest clean accuracy",
        final - matched,
        above=CLEARLY,
        origin=CONTROL,
    )
    yield claim(
        "long_range_untrained",
        "The robust network is more alike across distant layers than an untrained one.",
        GAP.replace("standard", "untrained"),
        final - measured("similarity", standard, epoch=0, region=DISTANT),
        above=CLEARLY,
        origin=CONTROL,
    )


@about(groundwork.fig9)
def fig9(study: Study) -> Iterator[Claim]:
    standard, robust = (panel.sources for panel in panels(groundwork.fig9, study))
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


@about(groundwork.fig10)
def fig10(study: Study) -> Iterator[Claim]:
    spreads = {
        one.title: measured("spread_over_shuffles", *one.sources)
        for one in panels(groundwork.fig10, study)
    }
    yield claim(
        "shuffles_agree",
        "Online CKA varies very little between evaluations.",
        "Standard deviation of a cell's CKA over shuffles, averaged",
        spreads,
        below=CLEARLY / 5,
    )


@about(clean.fig11)
def fig11(study: Study) -> Iterator[Claim]:
    found = matrices(clean.fig11, study)
    gaps = {
        robust.metric: gap(robust, standard)
        for standard, robust in zip(found[::2], found[1::2], strict=True)
    }
    yield claim(
        "long_range_metrics",
        "A robust ResNet is more alike across distant layers under CKA, SVCCA and Procrustes.",
        GAP.replace("CKA", "Similarity (from 0 to 1)"),
        gaps,
        above=CLEARLY,
    )
    yield claim("cka_is_clearest", "CKA shows the clearest structure.", "", {}, obstacle=BY_EYE)


@about(clean.fig13)
def fig13(study: Study) -> Iterator[Claim]:
    pairs = zip(panels(clean.fig13, study), matrices(clean.fig12, study), strict=True)
    gaps = {robust.title: gap(robust.sources[0], standard) for robust, standard in pairs}
    yield claim(
        "long_range_datasets",
        "Robust ResNets are more alike across distant layers on Imagenette and Imagewoof.",
        GAP,
        gaps,
        above=CLEARLY,
        also=("fig12",),
    )


@about(clean.fig14)
def fig14(study: Study) -> Iterator[Claim]:
    pgd, trades, across = matrices(clean.fig14, study)
    yield claim(
        "pgd_like_trades",
        "PGD training and TRADES learn similar representations.",
        DIAGONAL,
        similarity(across, SAME_LAYER),
        above=ALIKE,
    )
    yield claim(
        "trades_long_range",
        "TRADES has the same long-range similarity as PGD training.",
        GAP.replace("robust minus standard", "TRADES minus PGD"),
        gap(trades, pgd),
        within=ABOUT,
    )


@about(clean.fig15)
def fig15(study: Study) -> Iterator[Claim]:
    baseline, *robust = panels(clean.fig15, study)
    gaps = {one.title: gap(one.sources[0], baseline.sources[0]) for one in robust}
    yield claim(
        "long_range_robustbench",
        "RobustBench's robust networks lack a standard network's blocks.",
        GAP,
        gaps,
        above=CLEARLY,
        obstacle=STAND_INS * study.settings.robustbench.stand_ins,
    )


@about(clean.fig16)
def fig16(study: Study) -> Iterator[Claim]:
    shown, obstacle = matrices(clean.fig16, study), too_narrow(study.networks.all_widths)

    def early_minus_late(source: Comparison) -> Quantity:
        early, late = (
            mean(
                similarity(source, OFF_DIAGONAL, f"{unit}.conv2")
                for unit in study.unit_names(block)
            )
            for block in (1, 3)
        )
        return early - late

    statistic = "CKA between widths, block 1 minus block 3"
    yield claim(
        "robust_widths_part_late",
        "Robust networks of different widths are alike early and differ late.",
        statistic,
        early_minus_late(shown[-1]),
        above=CLEARLY,
        obstacle=obstacle,
    )
    yield claim(
        "standard_widths_part_early",
        "Standard networks of different widths differ early and are alike late.",
        statistic,
        early_minus_late(shown[0]),
        below=-CLEARLY,
        obstacle=obstacle,
    )


@about(clean.fig18)
def fig18(study: Study) -> Iterator[Claim]:
    _, *corrupted, robust = panels(clean.fig18, study)
    gaps = {one.title: gap(robust.sources[0], one.sources[0]) for one in corrupted}
    yield claim(
        "corruptions_matter_less",
        "Robustness to common corruptions raises long-range similarity less.",
        GAP.replace("standard", "corruption-robust"),
        gaps,
        above=CLEARLY,
        obstacle=STAND_INS * study.settings.robustbench.stand_ins,
    )


@about(clean.fig19)
def fig19(study: Study) -> Iterator[Claim]:
    shares = {
        one.title: [series.sources[0] for series in one.series]
        for one in panels(clean.fig19, study)
    }
    growth = {
        f"{title}, {kind}": similarity(source, LATE) - similarity(source, EARLY)
        for title, pair in shares.items()
        for kind, source in zip(("standard", "robust"), pair, strict=True)
    }
    yield claim(
        "class_share_grows",
        "The same-class share of CKA grows with depth.",
        "That share in the last quarter of the layers minus the first",
        growth,
        above=CLEARLY,
    )
    *lower, higher = ((title, gap(pair[1], pair[0], LATE)) for title, pair in shares.items())
    statistic = "That share in the last quarter of the layers, robust minus standard"
    yield claim(
        "class_share_lower",
        "The same-class share is lower in robust networks on CIFAR-10 and Imagenette.",
        statistic,
        dict(lower),
        below=-CLEARLY,
    )
    yield claim(
        "class_share_imagewoof",
        "The same-class share is higher in the robust network on Imagewoof.",
        statistic,
        dict([higher]),
        above=CLEARLY,
    )

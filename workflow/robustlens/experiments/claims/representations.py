"""Cianfarani et al. 2022: claims about the layers of finished networks."""

from collections.abc import Iterator

from robustlens.configuration import shipped
from robustlens.experiments import attacked_inputs as attacked
from robustlens.experiments import clean_inputs as clean
from robustlens.experiments import groundwork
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
from robustlens.experiments.labels import NAMES
from robustlens.experiments.similarity_controls import DISTANT, cka_controls, over_training
from robustlens.experiments.study import Study
from robustlens.layouts import Claim, Quantity, Region
from robustlens.models.names import display_name
from robustlens.specs import Comparison

EVERYWHERE = Region()
APART = Region(apart=(0.25, 1))
SAME_LAYER = Region(apart=(0, 0))
FIRST_FEW = Region(rows=(0, 0.1), apart=(0, 0))
EARLY = Region(rows=(0, 0.25), apart=(0, 0))
LATE = Region(rows=(0.75, 1), apart=(0, 0))
OFF_DIAGONAL = Region(apart=(1e-6, 1))

GAP = "CKA of layers half the network apart or more, robust minus standard"
DIAGONAL = "CKA of each layer with its counterpart, averaged"
ALL_PAIRS = "CKA of all layer pairs, averaged"
STAND_INS = "Locally trained networks stand in for RobustBench's."


def gap(first: Comparison, second: Comparison, region: Region = DISTANT) -> Quantity:
    return similarity(first, region) - similarity(second, region)


def by_width(sources: list[Comparison], region: Region) -> dict[str, Quantity]:
    return {display_name(one.left[0].model.arch): similarity(one, region) for one in sources}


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


@about(attacked.fig17)
def fig17(study: Study) -> Iterator[Claim]:
    shown = panels(attacked.fig17, study)
    changes = {
        one.title: gap(one.sources[0], pgd.sources[0], SAME_LAYER)
        for fgsm, pgd, apgd in (shown[:3], shown[3:])
        for one in (fgsm, apgd)
    }
    yield claim(
        "attack_hardly_matters",
        "The choice of attack hardly changes how alike clean and attacked layers are.",
        "CKA of each layer, clean to attacked, minus that under PGD",
        changes,
        within=ABOUT,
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


@about(attacked.fig20)
def fig20(study: Study) -> Iterator[Claim]:
    shown, widths = matrices(attacked.fig20, study), study.networks.shown_widths
    standard, robust = shown[: len(widths)], shown[len(widths) :]
    late = "CKA of each layer in the last quarter, clean to attacked"
    yield claim(
        "attack_moves_standard",
        "An attack moves a standard network's late layers far.",
        late,
        by_width(standard, LATE),
        below=UNLIKE,
    )
    yield claim(
        "attack_spares_robust",
        "An attack hardly moves a robust network's late layers.",
        late,
        by_width(robust, LATE),
        above=ALIKE,
    )
    yield claim(
        "attack_spares_early",
        "An attack hardly moves a standard network's first few layers.",
        late.replace("last quarter", "first tenth"),
        by_width(standard, FIRST_FEW),
        above=ALIKE,
    )
    yield claim(
        "attack_moves_wide",
        "An attack moves a wide robust network more than a narrow one.",
        f"{late}, narrowest minus widest",
        gap(robust[0], robust[-1], LATE),
        above=CLEARLY,
        obstacle=too_narrow(widths),
    )


@about(attacked.fig21)
def fig21(study: Study) -> Iterator[Claim]:
    means = {
        f"{one.rows}; {one.columns}": similarity(one.sources[0], EVERYWHERE)
        for one in panels(attacked.fig21, study)
    }
    yield claim(
        "unlike_on_any_inputs",
        "Standard and robust networks are very dissimilar on clean and attacked inputs.",
        ALL_PAIRS,
        means,
        below=UNLIKE,
    )


@about(attacked.fig22)
def fig22(study: Study) -> Iterator[Claim]:
    shown = zip(study.threats, matrices(attacked.fig22, study), strict=True)
    others = {NAMES[threat]: similarity(source, SAME_LAYER) for threat, source in shown}
    snow, statistic = others.pop("Snow"), "CKA of each layer, clean to attacked"
    yield claim(
        "robust_aligned",
        "Robust training aligns clean and attacked layers under every threat model but Snow.",
        statistic,
        others,
        above=ALIKE,
    )
    yield claim(
        "snow_less_aligned",
        "Clean and attacked layers are less aligned under Snow.",
        f"{statistic}, the other four minus Snow",
        mean(others.values()) - snow,
        above=CLEARLY,
    )


@about(attacked.fig23)
def fig23(study: Study) -> Iterator[Claim]:
    networks = study.networks
    clean_maps = {networks.all_widths[0]: "fig9", networks.width: "fig2"}
    widths = [one for one in networks.shown_widths if one in clean_maps] or networks.shown_widths
    also = tuple(dict.fromkeys(clean_maps.get(width, "claims") for width in widths))

    def fall(threat: str | None, width: int) -> Quantity:
        model = study.model(threat, study.wrn(width))
        stores = study.activations(model), study.activations(model, study.attack("linf"))
        plain, under_attack = (Comparison((store,), (store,)) for store in stores)
        return gap(plain, under_attack, APART)

    statistic = "CKA of layers a quarter of the network apart or more, clean minus attacked"
    yield claim(
        "attack_sharpens_blocks",
        "Attacked inputs sharpen a standard network's blocks.",
        statistic,
        {f"width {width}": fall(None, width) for width in widths},
        above=CLEARLY,
        also=also,
    )
    yield claim(
        "attack_keeps_robust_pattern",
        "Attacked inputs leave a robust network's pattern about the same.",
        statistic,
        {f"width {width}": fall("linf", width) for width in widths},
        within=ABOUT,
        also=also,
    )


@about(attacked.fig24)
def fig24(study: Study) -> Iterator[Claim]:
    yield claim(
        "unlike_at_any_width",
        "On attacked inputs, standard and robust networks of any width are very dissimilar.",
        ALL_PAIRS,
        by_width(matrices(attacked.fig24, study), EVERYWHERE),
        below=UNLIKE,
    )

"""Cianfarani et al. 2022: claims about finished networks on attacked images."""

from collections.abc import Iterator

from robustlens.experiments import attacked_inputs as attacked
from robustlens.experiments.claims.regions import (
    ALL_PAIRS,
    APART,
    EVERYWHERE,
    FIRST_FEW,
    LATE,
    SAME_LAYER,
    gap,
)
from robustlens.experiments.claims.wording import (
    ABOUT,
    ALIKE,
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
from robustlens.experiments.labels import NAMES
from robustlens.experiments.study import Study
from robustlens.layouts import Claim, Quantity, Region
from robustlens.models.names import display_name
from robustlens.specs import Comparison


def by_width(sources: list[Comparison], region: Region) -> dict[str, Quantity]:
    return {display_name(one.left[0].model.arch): similarity(one, region) for one in sources}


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
        obstacle=too_narrow(study.networks.shown_widths),
    )

"""Reproduces Section 4 and Appendix C of Cianfarani et al. 2022: layers on adversarial images.

Each network is measured on adversarial images that were made against that same network.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import product

from robustlens.experiments.cianfarani2022.regions import (
    ALL_PAIRS,
    APART,
    EVERYWHERE,
    FIRST_FEW,
    LATE,
    SAME_LAYER,
    gap,
)
from robustlens.experiments.claims import (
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
from robustlens.experiments.entries import Grid, figure
from robustlens.experiments.labels import attack_label, robustness_name
from robustlens.experiments.layouts import Claim, Heatmap, Quantity, Region
from robustlens.experiments.panels import layer_map
from robustlens.experiments.study import Study
from robustlens.models import display_name
from robustlens.specs import Attack, Comparison, Model


@figure(
    "Clean against adversarial inputs, under FGSM, PGD and APGD-CE",
    "Layers on clean images against layers on attacked ones: standard above, robust below.",
)
def fig17(study: Study) -> Grid:
    pgd = study.attack("linf")
    attacks = {
        "FGSM": Attack("fgsm", pgd.eps),
        "PGD": pgd,
        "APGD-CE": Attack("apgd-ce", pgd.eps, study.settings.evaluation.apgd_steps),
    }
    shown = {
        (threat, name): _clean_against(study, study.model(threat), attack, name)
        for threat in (None, "linf")
        for name, attack in attacks.items()
    }
    return Grid.of(shown, len(attacks))


@about(fig17)
def fig17_claims(study: Study) -> Iterator[Claim]:
    shown = panels(fig17, study)
    changes = {
        panel.title: gap(panel.sources[0], shown[threat, "PGD"].sources[0], SAME_LAYER)
        for (threat, attack), panel in shown.items()
        if attack != "PGD"
    }
    yield claim(
        "attack_hardly_matters",
        "The choice of attack hardly changes how alike clean and attacked layers are.",
        "CKA of each layer, clean to attacked, minus that under PGD",
        changes,
        within=ABOUT,
    )


@figure(
    "Clean against adversarial inputs, by width",
    "Layers on clean images against layers on attacked ones: standard above, robust below. A "
    "dark diagonal means that the attack moves that layer.",
)
def fig20(study: Study) -> Grid:
    attack = study.attack("linf")
    return _by_width(study, lambda model: _clean_against(study, model, attack, _arch(model)))


@about(fig20)
def fig20_claims(study: Study) -> Iterator[Claim]:
    shown, widths = matrices(fig20, study), study.networks.shown_widths
    standard, robust = ([shown[threat, width] for width in widths] for threat in (None, "linf"))
    late = "CKA of each layer in the last quarter, clean to attacked"
    yield claim(
        "attack_moves_standard",
        "An attack moves a standard network's late layers far.",
        late,
        _per_network(standard, LATE),
        below=UNLIKE,
    )
    yield claim(
        "attack_spares_robust",
        "An attack hardly moves a robust network's late layers.",
        late,
        _per_network(robust, LATE),
        above=ALIKE,
    )
    yield claim(
        "attack_spares_early",
        "An attack hardly moves a standard network's first few layers.",
        late.replace("last quarter", "first tenth"),
        _per_network(standard, FIRST_FEW),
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


@figure(
    "Standard against robust, on clean and adversarial inputs",
    "The standard network's layers against the robust one's, with clean or attacked images on "
    "either side.",
)
def fig21(study: Study) -> Grid:
    inputs = {"clean": None, "adversarial": study.attack("linf")}
    standard, robust = (
        {
            f"{robustness_name(model)}, {kind}": study.activations(model, attack)
            for kind, attack in inputs.items()
        }
        for model in (study.model(), study.model("linf"))
    )
    pairs = product(standard, robust)
    return Grid.of(
        {pair: layer_map(standard[pair[0]], robust[pair[1]], names=pair) for pair in pairs}, 2
    )


@about(fig21)
def fig21_claims(study: Study) -> Iterator[Claim]:
    means = {
        f"{panel.rows}; {panel.columns}": similarity(panel.sources[0], EVERYWHERE)
        for panel in panels(fig21, study).values()
    }
    yield claim(
        "unlike_on_any_inputs",
        "Standard and robust networks are very dissimilar on clean and attacked inputs.",
        ALL_PAIRS,
        means,
        below=UNLIKE,
    )


@figure(
    "Clean against adversarial inputs, by threat model",
    "Each robust network's layers on clean images against its layers under the attack that it "
    "was trained on.",
)
def fig22(study: Study) -> Grid:
    shown = {
        threat: _clean_against(study, study.model(threat), study.attack(threat), "own attack")
        for threat in study.threats
    }
    return Grid.of(shown, 3)


@about(fig22)
def fig22_claims(study: Study) -> Iterator[Claim]:
    shown = matrices(fig22, study).items()
    others = {attack_label(threat): similarity(source, SAME_LAYER) for threat, source in shown}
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


@figure(
    "Adversarial against adversarial inputs, by width",
    "Each network against itself on attacked images: standard above, robust below.",
)
def fig23(study: Study) -> Grid:
    def panel(model: Model) -> Heatmap:
        store = study.activations(model, study.attack("linf"))
        title = f"{robustness_name(model)}, {_arch(model)}"
        return layer_map(store, store, title, ("Adversarial", "Adversarial"))

    return _by_width(study, panel)


@about(fig23)
def fig23_claims(study: Study) -> Iterator[Claim]:
    networks = study.networks
    # These figures already compare the layers of a width on clean images, so the claims reuse them.
    clean_maps = {networks.all_widths[0]: "fig9", networks.width: "fig2"}
    widths = [
        width for width in networks.shown_widths if width in clean_maps
    ] or networks.shown_widths
    also = tuple(dict.fromkeys(clean_maps.get(width, "claims") for width in widths))

    def fall(threat: str | None, width: int) -> Quantity:
        model = study.model(threat, study.wrn(width))
        stores = study.activations(model), study.activations(model, study.attack("linf"))
        clean, under_attack = (Comparison((store,), (store,)) for store in stores)
        return gap(clean, under_attack, APART)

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


@figure(
    "Standard against robust on adversarial inputs, by width",
    "The standard network's layers against the robust one's, each on images attacked against it.",
)
def fig24(study: Study) -> Grid:
    def panel(arch: str) -> Heatmap:
        standard, robust = (
            study.activations(study.model(threat, arch), study.attack("linf"))
            for threat in (None, "linf")
        )
        return layer_map(standard, robust, display_name(arch))

    return Grid.of({width: panel(study.wrn(width)) for width in study.networks.shown_widths}, 3)


@about(fig24)
def fig24_claims(study: Study) -> Iterator[Claim]:
    yield claim(
        "unlike_at_any_width",
        "On attacked inputs, standard and robust networks of any width are very dissimilar.",
        ALL_PAIRS,
        _per_network(matrices(fig24, study).values(), EVERYWHERE),
        below=UNLIKE,
        obstacle=too_narrow(study.networks.shown_widths),
    )


def _clean_against(study: Study, model: Model, attack: Attack, detail: str) -> Heatmap:
    """Return a heatmap of a model's layers on clean images against its layers under `attack`."""
    clean, attacked = study.activations(model), study.activations(model, attack)
    title = f"{robustness_name(model)}, {detail}"
    return layer_map(clean, attacked, title, ("Clean", "Adversarial"))


def _by_width(study: Study, panel: Callable[[Model], Heatmap]) -> Grid:
    """Return a row of standard and a row of robust networks, with a `panel` for each width."""
    widths = study.networks.shown_widths
    shown = {
        (threat, width): panel(study.model(threat, study.wrn(width)))
        for threat, width in product((None, "linf"), widths)
    }
    return Grid.of(shown, len(widths))


def _arch(model: Model) -> str:
    return display_name(model.arch)


def _per_network(sources: Iterable[Comparison], region: Region) -> dict[str, Quantity]:
    """Return each comparison's mean similarity over `region`, by the name of its architecture."""
    return {
        display_name(source.left[0].model.arch): similarity(source, region) for source in sources
    }

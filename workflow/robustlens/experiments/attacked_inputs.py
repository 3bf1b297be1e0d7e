"""Cianfarani et al. 2022, Section 4 and Appendix C: representations of adversarial images.

Each network's adversarial images are made against that network.
"""

from collections.abc import Callable

from robustlens.experiments.entries import Grid, figure, layer_map, wrapped
from robustlens.experiments.labels import robustness_name
from robustlens.experiments.study import Study
from robustlens.layouts import Heatmap
from robustlens.models.names import display_name
from robustlens.specs import Attack, Model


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
    return Grid(
        [
            [_clean_against(study, model, attack, name) for name, attack in attacks.items()]
            for model in (study.model(), study.model("linf"))
        ]
    )


@figure(
    "Clean against adversarial inputs, by width",
    "Layers on clean images against layers on attacked ones: standard above, robust below. A "
    "dark diagonal means that the attack moves that layer.",
)
def fig20(study: Study) -> Grid:
    attack = study.attack("linf")
    return _by_width(study, lambda model: _clean_against(study, model, attack, _arch(model)))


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
    return Grid(
        [
            [layer_map(standard[row], robust[column], names=(row, column)) for column in robust]
            for row in standard
        ]
    )


@figure(
    "Clean against adversarial inputs, by threat model",
    "Each robust network's layers on clean images against its layers under the attack that it "
    "was trained on.",
)
def fig22(study: Study) -> Grid:
    panels = [
        _clean_against(study, study.model(threat), study.attack(threat), "own attack")
        for threat in study.threats
    ]
    return Grid(wrapped(panels, 3))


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

    return Grid(wrapped([panel(study.wrn(width)) for width in study.networks.shown_widths], 3))


def _clean_against(study: Study, model: Model, attack: Attack, detail: str) -> Heatmap:
    clean, attacked = study.activations(model), study.activations(model, attack)
    title = f"{robustness_name(model)}, {detail}"
    return layer_map(clean, attacked, title, ("Clean", "Adversarial"))


def _by_width(study: Study, panel: Callable[[Model], Heatmap]) -> Grid:
    archs = [study.wrn(width) for width in study.networks.shown_widths]
    return Grid([[panel(study.model(threat, arch)) for arch in archs] for threat in (None, "linf")])


def _arch(model: Model) -> str:
    return display_name(model.arch)

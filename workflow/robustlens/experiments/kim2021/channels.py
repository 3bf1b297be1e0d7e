"""Reproduces Section 3 of Kim et al. 2021: what robust and non-robust channels predict.

Our controls show how much of the result comes from fitting each mask to a label.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, product

from robustlens.experiments.claims import (
    BETTER,
    CONTROL,
    FAR_BETTER,
    about,
    claim,
    mean,
    measured,
    panels,
)
from robustlens.experiments.entries import Cells, Grid, Rows, figure, table
from robustlens.experiments.kim2021.subjects import Subject, subjects
from robustlens.experiments.labels import attack_label
from robustlens.experiments.layouts import Bar, Bars, Claim, Curves, Quantity, Series, Statistic
from robustlens.experiments.panels import LEAK_NOTE
from robustlens.experiments.study import CIFAR10, Study
from robustlens.models import display_name
from robustlens.specs import Distillation

SUBJECT_COLUMNS = {"dataset": "Data", "network": "Network", "attack": "Attack"}
TAYLOR_SCALES = (0.03, 0.1, 0.3, 1, 3)
ATTACKS = ("fgsm", "pgd", "cw")
# The paper's mask, and then masks that are fitted to other images or with another draw of noise.
TRANSFERRED = ("true_label", "clean_image", "classmate", "training_vote", "other_seed")


@table(
    "Accuracy from all, robust and non-robust channels, beside the controls",
    "Accuracy in percent with intervals. Each mask is fitted to a label, and the last four "
    "measures show how much accuracy that label alone gives.",
)
def ib_features(study: Study) -> Rows:
    columns = {
        "all": ("All", "accuracy_of_all", "true_label"),
        "robust": ("Robust", "robust_accuracy", "true_label"),
        "non_robust": ("Non-robust", "non_robust_accuracy", "true_label"),
        "robust_channels": ("Channels", "robust_channels", "true_label"),
        "empty_masks": ("Empty", "empty", "true_label"),
        "wrong_label_followed": ("Wrong label", "follows_target", "wrong_label"),
        "predicted_label": ("Predicted", "robust_accuracy", "predicted_label"),
        "random_mask": ("Random", "robust_accuracy", "random"),
        "largest_weights": ("Weights", "robust_accuracy", "largest_weights"),
    }
    note = f"{LEAK_NOTE} Wrong label: how often a mask fitted to a wrong class yields that class."
    return _by_attack(study, (None, "fgsm", "pgd", "cw"), columns, note)


@about(ib_features)
def ib_features_claims(study: Study) -> Iterator[Claim]:
    def ahead_of(name: str, mask: str) -> dict[str, Quantity]:
        return _per_subject(study, lambda source: _of_mask(source) - _of_mask(source, name, mask))

    yield claim(
        "robust_channels_win",
        "Robust channels classify attacked images far better than non-robust ones.",
        "Accuracy from robust minus non-robust channels",
        _per_subject(study, _robust_advantage, ATTACKS),
        above=FAR_BETTER,
    )
    controls = {
        "wrong_label": ("a mask fitted to a wrong label yields that label", "follows_target"),
        "largest_weights": ("the channels with the label's largest weights do", "robust_accuracy"),
        "random": ("a random mask of their size does", "robust_accuracy"),
    }
    for mask, (control, name) in controls.items():
        yield claim(
            f"beats_{mask}",
            f"Robust channels yield the true label far more often than {control}.",
            "Accuracy from robust channels minus the control's",
            ahead_of(name, mask),
            above=FAR_BETTER,
            origin=CONTROL,
        )
    yield claim(
        "helps_without_label",
        "Fitted to the network's own answer, robust channels beat all channels.",
        "Accuracy from that mask minus all channels",
        _per_subject(
            study,
            lambda source: (
                _of_mask(source, mask="predicted_label") - _of_mask(source, "accuracy_of_all")
            ),
        ),
        above=BETTER,
        origin=CONTROL,
    )


@table(
    "How often the non-robust channels answer as the attacked network does",
    "In percent with intervals, beside how often either answer is just the clean image's "
    "runner-up.",
)
def ib_agreement(study: Study) -> Rows:
    columns = {
        "agreement": ("All images", "agreement", "true_label"),
        "agreement_fooled": ("Fooled", "agreement_fooled", "true_label"),
        "runner_up_agreement": ("With runner-up", "runner_up_agreement", "true_label"),
        "attack_hits_runner_up": ("Attack is runner-up", "attack_hits_runner_up", "true_label"),
    }
    note = (
        "The runner-up is the clean image's best wrong class; the last column is of fooled images."
    )
    return _by_attack(study, ("fgsm", "pgd", "cw"), columns, note)


@about(ib_agreement)
def ib_agreement_claims(study: Study) -> Iterator[Claim]:
    yield claim(
        "non_robust_agree",
        "Non-robust channels mostly give the attack's answer.",
        "Their agreement on fooled images, in percent",
        _per_subject(study, lambda source: _of_mask(source, "agreement_fooled"), ATTACKS),
        above=50,
    )


@figure(
    "Accuracy from masked channels under PGD, with controls",
    "Accuracy from the paper's masks, from masks that know a label, and from masks that do not.",
)
def ib_controls(study: Study) -> Grid:
    def panel(subject: Subject) -> Bars:
        fitted = subject.distillation("pgd")
        more = subject.distillation("pgd", masks=TRANSFERRED)
        after_relu = subject.distillation("pgd", masks=("true_label",), after_relu=True)
        untrained = subject.distillation("pgd", masks=("true_label",), untrained=True)
        paper, leaky, blind = "The paper's", "Control given a label", "Control given no test label"
        rows = [
            ("All channels", paper, fitted, "accuracy_of_all", "true_label"),
            ("Robust channels", paper, fitted, "robust_accuracy", "true_label"),
            ("Non-robust channels", paper, fitted, "non_robust_accuracy", "true_label"),
            ("Wrong label is followed", leaky, fitted, "follows_target", "wrong_label"),
            ("Largest class weights", leaky, fitted, "robust_accuracy", "largest_weights"),
            ("Clean image's mask", leaky, more, "robust_accuracy", "clean_image"),
            ("A classmate's mask", leaky, more, "robust_accuracy", "classmate"),
            ("Split after the ReLU", leaky, after_relu, "robust_accuracy", "true_label"),
            ("Untrained network", leaky, untrained, "robust_accuracy", "true_label"),
            ("Fitted to the prediction", blind, fitted, "robust_accuracy", "predicted_label"),
            ("Random, equal size", blind, fitted, "robust_accuracy", "random"),
            ("Voted on training set", blind, more, "robust_accuracy", "training_vote"),
        ]
        bars = (
            Bar(label, group, Statistic(name, (source,), mask))
            for label, group, source, name, mask in rows
        )
        return Bars("\n".join(subject.names[:2]), tuple(bars), "Accuracy (%)")

    def overlap(subject: Subject) -> Bars:
        source = subject.distillation("pgd", masks=TRANSFERRED)
        value = Statistic("overlap", (source,), "other_seed")
        bar = Bar("Overlap between seeds", "Masks from two draws of noise", value)
        return Bars("", (bar,), "Jaccard index (%)")

    shown = {
        (subject.dataset, subject.arch, kind.__name__): kind(subject)
        for _, same_data in groupby(subjects(study), lambda subject: subject.dataset)
        for kind, subject in product((panel, overlap), same_data)
    }
    return Grid.of(shown, len(study.settings.bottleneck.networks), LEAK_NOTE)


@about(ib_controls)
def ib_controls_claims(study: Study) -> Iterator[Claim]:
    def over_untrained(source: Distillation) -> Quantity:
        return _of_mask(source) - _of_mask(replace(source, masks=("true_label",), untrained=True))

    yield claim(
        "beats_untrained",
        "Robust channels do far better in the trained network than in an untrained one.",
        "Accuracy from robust channels, trained minus untrained",
        _per_subject(study, over_untrained),
        above=FAR_BETTER,
        origin=CONTROL,
    )


@figure(
    "Channels against β, after standard training",
    "Accuracy from either kind of channel, and their counts, as the information loss gains weight.",
)
def ib_fig2(study: Study) -> Grid:
    return Grid([_beta_sweep(study, subject) for subject in subjects(study, "standard")], LEAK_NOTE)


@about(ib_fig2)
def ib_fig2_claims(study: Study) -> Iterator[Claim]:
    def surplus(source: Distillation) -> Quantity:
        return _of_mask(source, "robust_channels") - _of_mask(source, "non_robust_channels")

    yield claim(
        "standard_reverses",
        "After standard training, non-robust channels classify better.",
        "Clean accuracy, robust minus non-robust, averaged over betas",
        _over_betas(study, "standard", None, _robust_advantage),
        below=-BETTER,
    )
    yield claim(
        "standard_has_few",
        "After standard training, fewer channels are robust than not.",
        "Robust minus non-robust channels, averaged over betas",
        _over_betas(study, "standard", None, surplus),
        below=0,
    )


@figure(
    "Channels against β, after adversarial training",
    "Accuracy from either kind of channel, and their counts, as the information loss gains weight.",
)
def ib_beta(study: Study) -> Grid:
    return Grid([_beta_sweep(study, subject) for subject in subjects(study)], LEAK_NOTE)


@about(ib_beta)
def ib_beta_claims(study: Study) -> Iterator[Claim]:
    yield claim(
        "robust_lead_over_betas",
        "After adversarial training, robust channels beat non-robust ones across betas.",
        "Accuracy under PGD, robust minus non-robust, averaged over betas",
        _over_betas(study, "pgd", "pgd", _robust_advantage),
        above=BETTER,
    )


@figure(
    "Error of the Taylor expansion in the non-robust noise",
    "The error of the logits as the noise on the non-robust channels is scaled.",
)
def ib_taylor(study: Study) -> Grid:
    def panel(arch: str) -> Curves:
        subject = Subject(study, CIFAR10, arch)
        source = subject.distillation(None, masks=("true_label",), taylor_scales=TAYLOR_SCALES)
        series = (
            Series("Equation 11", "taylor", (source,), "1"),
            Series("Without its first-order term", "taylor", (source,), "0"),
        )
        labels = "Scale of the non-robust noise", "Mean error of the logits"
        return Curves(display_name(arch), series, *labels, top=None, log_axes="xy")

    networks = study.settings.bottleneck.networks
    return Grid.of(
        {arch: panel(arch) for arch in networks}, note="At a scale of 1, the noise is as fitted."
    )


@about(ib_taylor)
def ib_taylor_claims(study: Study) -> Iterator[Claim]:
    errors = {
        panel.title: measured("first_order_error", source)
        - measured("zero_order_error", source) * 0.5
        for panel in panels(ib_taylor, study).values()
        for source in panel.series[0].sources
    }
    yield claim(
        "taylor_holds",
        "Equation 11 accounts for most of the effect of the non-robust noise.",
        "The logits' error with the first-order term, minus half their error without it",
        errors,
        below=0,
    )


def _at_each_beta(subject: Subject, attack: str | None) -> list[Distillation]:
    betas, masks = subject.study.settings.bottleneck.betas, ("true_label", "wrong_label")
    return [subject.distillation(attack, masks=masks, beta=beta) for beta in betas]


def _by_attack(
    study: Study,
    attacks: tuple[str | None, ...],
    columns: dict[str, tuple[str, str, str]],
    note: str,
) -> Rows:
    """Return a table with a row for each subject and attack.

    `columns` maps each column's name to its heading, its statistic and its mask.
    """
    rows: list[Cells] = []
    for subject in subjects(study):
        for attack in attacks:
            sources = (subject.distillation(attack),)
            values = (Statistic(name, sources, mask) for _, name, mask in columns.values())
            rows.append([*subject.names[:2], attack or "none", *values])
    headings = SUBJECT_COLUMNS | {key: heading for key, (heading, _, _) in columns.items()}
    return Rows(headings, rows, note, intervals=True)


def _beta_sweep(study: Study, subject: Subject) -> list[Curves]:
    """Return three panels against β: clean accuracy, accuracy under PGD, and channel counts."""
    betas = study.settings.bottleneck.betas

    def panel(attack: str | None, y_label: str, curves: dict[str, tuple[str, str]]) -> Curves:
        sources = _at_each_beta(subject, attack)
        series = tuple(
            Series(
                label,
                "statistics",
                (),
                x=betas,
                y=tuple(Statistic(name, (source,), mask) for source in sources),
            )
            for label, (name, mask) in curves.items()
        )
        title = (
            f"{subject.names[0]}, {attack_label(attack) if attack else 'clean'}\n{subject.names[1]}"
        )
        top = 100 if "%" in y_label else None
        return Curves(title, series, "β", y_label, top=top, log_axes="x")

    accuracies = {
        "Robust channels": ("robust_accuracy", "true_label"),
        "Non-robust channels": ("non_robust_accuracy", "true_label"),
        "All channels": ("accuracy_of_all", "true_label"),
        "Wrong label is followed": ("follows_target", "wrong_label"),
    }
    counts = {
        "Robust channels": ("robust_channels", "true_label"),
        "Non-robust channels": ("non_robust_channels", "true_label"),
    }
    return [
        panel(None, "Accuracy (%)", accuracies),
        panel("pgd", "Accuracy (%)", accuracies),
        panel(None, "Channels", counts),
    ]


def _of_mask(
    source: Distillation, name: str = "robust_accuracy", mask: str = "true_label"
) -> Quantity:
    """Return the statistic `name` of one mask: by default, the paper's robust-channel accuracy."""
    return measured(name, source, mask=mask)


def _robust_advantage(source: Distillation) -> Quantity:
    """Return the accuracy from robust channels minus the accuracy from non-robust channels."""
    return _of_mask(source) - _of_mask(source, "non_robust_accuracy")


def _per_subject(
    study: Study, quantity: Callable[[Distillation], Quantity], under: Sequence[str] = ("pgd",)
) -> dict[str, Quantity]:
    """Return `quantity` for each subject and each attack in `under`, as the parts of a claim."""
    return {
        ", ".join([*subject.names[:2], attack_label(attack)]): quantity(
            subject.distillation(attack)
        )
        for subject in subjects(study)
        for attack in under
    }


def _over_betas(
    study: Study, method: str, attack: str | None, quantity: Callable[[Distillation], Quantity]
) -> dict[str, Quantity]:
    """Return `quantity` averaged over the betas for each subject, as the parts of a claim."""
    return {
        ", ".join(subject.names[:2]): mean(map(quantity, _at_each_beta(subject, attack)))
        for subject in subjects(study, method)
    }

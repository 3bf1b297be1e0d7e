"""Kim et al. 2021, Section 3: what robust and non-robust channels predict, with our controls."""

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
from robustlens.experiments.panels import LEAK
from robustlens.experiments.study import CIFAR10, Study
from robustlens.models import display_name
from robustlens.specs import Distillation

SUBJECT_COLUMNS = {"dataset": "Data", "network": "Network", "attack": "Attack"}
TAYLOR_SCALES = (0.03, 0.1, 0.3, 1, 3)
ATTACKS = ("fgsm", "pgd", "cw")
TRANSFERRED = ("true_label", "clean_image", "classmate", "training_vote", "other_seed")


@table(
    "Accuracy from all, robust and non-robust channels, beside the controls",
    "Accuracy in percent with intervals. Each mask is fitted to a label, and the last four "
    "measures show how much that alone gives.",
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
    note = f"{LEAK} Wrong label: how often a mask fitted to a wrong class yields that class."
    return _by_attack(study, (None, "fgsm", "pgd", "cw"), columns, note)


@about(ib_features)
def ib_features_claims(study: Study) -> Iterator[Claim]:
    def ahead_of(name: str, mask: str) -> dict[str, Quantity]:
        return _each(study, lambda one: _of_mask(one) - _of_mask(one, name, mask))

    yield claim(
        "robust_channels_win",
        "Robust channels classify attacked images far better than non-robust ones.",
        "Accuracy from robust minus non-robust channels",
        _each(study, _lead, ATTACKS),
        above=FAR_BETTER,
    )
    controls = {
        "wrong_label": ("a mask fitted to a wrong label yields that label", "follows_target"),
        "largest_weights": ("the label's largest weights do, with no fit", "robust_accuracy"),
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
        _each(
            study,
            lambda one: _of_mask(one, mask="predicted_label") - _of_mask(one, "accuracy_of_all"),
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
        _each(study, lambda one: _of_mask(one, "agreement_fooled"), ATTACKS),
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
            Bar(label, group, Statistic(name, (one,), mask))
            for label, group, one, name, mask in rows
        )
        return Bars("\n".join(subject.names[:2]), tuple(bars), "Accuracy (%)")

    def overlap(subject: Subject) -> Bars:
        source = subject.distillation("pgd", masks=TRANSFERRED)
        value = Statistic("overlap", (source,), "other_seed")
        bar = Bar("Overlap between seeds", "Masks from two draws of noise", value)
        return Bars("", (bar,), "Jaccard index (%)")

    shown = {
        (one.dataset, one.arch, kind.__name__): kind(one)
        for _, same_data in groupby(subjects(study), lambda one: one.dataset)
        for kind, one in product((panel, overlap), same_data)
    }
    return Grid.of(shown, len(study.settings.bottleneck.networks), LEAK)


@about(ib_controls)
def ib_controls_claims(study: Study) -> Iterator[Claim]:
    def over_untrained(one: Distillation) -> Quantity:
        return _of_mask(one) - _of_mask(replace(one, masks=("true_label",), untrained=True))

    yield claim(
        "beats_untrained",
        "Robust channels do far better in the trained network than in an untrained one.",
        "Accuracy from robust channels, trained minus untrained",
        _each(study, over_untrained),
        above=FAR_BETTER,
        origin=CONTROL,
    )


@figure(
    "Channels against β, after standard training",
    "Accuracy from either kind of channel, and their counts, as the information loss gains weight.",
)
def ib_fig2(study: Study) -> Grid:
    return Grid([_beta_sweep(study, subject) for subject in subjects(study, "standard")], LEAK)


@about(ib_fig2)
def ib_fig2_claims(study: Study) -> Iterator[Claim]:
    def surplus(one: Distillation) -> Quantity:
        return _of_mask(one, "robust_channels") - _of_mask(one, "non_robust_channels")

    yield claim(
        "standard_reverses",
        "After standard training, non-robust channels classify better.",
        "Clean accuracy, robust minus non-robust, averaged over betas",
        _over_betas(study, "standard", None, _lead),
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
    return Grid([_beta_sweep(study, subject) for subject in subjects(study)], LEAK)


@about(ib_beta)
def ib_beta_claims(study: Study) -> Iterator[Claim]:
    yield claim(
        "robust_lead_over_betas",
        "After adversarial training, robust channels beat non-robust ones across betas.",
        "Accuracy under PGD, robust minus non-robust, averaged over betas",
        _over_betas(study, "pgd", "pgd", _lead),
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
        "Error of the logits with its first-order term, minus half that without",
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
    """`columns` give each one's heading, statistic and mask."""
    rows: list[Cells] = []
    for subject in subjects(study):
        for attack in attacks:
            sources = (subject.distillation(attack),)
            values = (Statistic(name, sources, mask) for _, name, mask in columns.values())
            rows.append([*subject.names[:2], attack or "none", *values])
    headings = SUBJECT_COLUMNS | {key: heading for key, (heading, _, _) in columns.items()}
    return Rows(headings, rows, note, intervals=True)


def _beta_sweep(study: Study, subject: Subject) -> list[Curves]:
    betas = study.settings.bottleneck.betas

    def panel(attack: str | None, y_label: str, curves: dict[str, tuple[str, str]]) -> Curves:
        sources = _at_each_beta(subject, attack)
        series = tuple(
            Series(
                label,
                "statistics",
                (),
                x=betas,
                y=tuple(Statistic(name, (one,), mask) for one in sources),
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
    return measured(name, source, mask=mask)


def _lead(source: Distillation) -> Quantity:
    return _of_mask(source) - _of_mask(source, "non_robust_accuracy")


def _each(
    study: Study, quantity: Callable[[Distillation], Quantity], under: Sequence[str] = ("pgd",)
) -> dict[str, Quantity]:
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
    return {
        ", ".join(subject.names[:2]): mean(map(quantity, _at_each_beta(subject, attack)))
        for subject in subjects(study, method)
    }

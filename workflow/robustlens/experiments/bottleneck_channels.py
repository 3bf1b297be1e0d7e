"""Kim et al. 2021, Section 3: what robust and non-robust channels predict, with our controls."""

from robustlens.experiments.bottleneck_study import Subject, subjects
from robustlens.experiments.entries import Cells, Grid, Rows, figure, table, wrapped
from robustlens.experiments.labels import NAMES
from robustlens.experiments.study import CIFAR10, Study
from robustlens.layouts import Bar, Bars, Curves, Series, Statistic
from robustlens.models.names import display_name
from robustlens.specs import Distillation

LEAK = "Masks are fitted to a label, so accuracy from them is no measure of a defence."
SUBJECT_COLUMNS = {"dataset": "Data", "network": "Network", "attack": "Attack"}
TAYLOR_SCALES = (0.03, 0.1, 0.3, 1, 3)


@table(
    "Accuracy from all, robust and non-robust channels, beside the controls",
    "Accuracy in percent with 95% intervals. Each mask is fitted to a label, and the last four "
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


@table(
    "How often the non-robust channels answer as the attacked network does",
    "In percent with 95% intervals, beside how often either answer is just the clean image's "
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


@figure(
    "Accuracy from masked channels under PGD, with controls",
    "Accuracy from the paper's masks, from masks that know a label, and from masks that do not.",
)
def ib_controls(study: Study) -> Grid:
    def panel(subject: Subject) -> Bars:
        fitted = subject.distillation("pgd")
        transferred = "true_label", "clean_image", "classmate", "training_vote", "other_seed"
        more = subject.distillation("pgd", masks=transferred)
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
            ("Overlap between seeds", "Jaccard index", more, "overlap", "other_seed"),
        ]
        bars = (
            Bar(label, group, Statistic(name, (one,), mask))
            for label, group, one, name, mask in rows
        )
        return Bars("\n".join(subject.names[:2]), tuple(bars), "Percent")

    per_row = len(study.settings.bottleneck.networks)
    return Grid(wrapped(list(map(panel, subjects(study))), per_row), f"95% intervals. {LEAK}")


@figure(
    "Channels against beta, after standard training",
    "Accuracy from either kind of channel, and their counts, as the information loss gains weight.",
)
def ib_fig2(study: Study) -> Grid:
    return Grid([_beta_sweep(study, subject) for subject in subjects(study, "standard")], LEAK)


@figure(
    "Channels against beta, after adversarial training",
    "Accuracy from either kind of channel, and their counts, as the information loss gains weight.",
)
def ib_beta(study: Study) -> Grid:
    return Grid([_beta_sweep(study, subject) for subject in subjects(study)], LEAK)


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

    return Grid([list(map(panel, study.settings.bottleneck.networks))], "1 is the fitted noise.")


def at_each_beta(subject: Subject, attack: str | None) -> list[Distillation]:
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
        sources = at_each_beta(subject, attack)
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
        title = f"{subject.names[0]}, {NAMES[attack] if attack else 'clean'}\n{subject.names[1]}"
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

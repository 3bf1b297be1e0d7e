"""Adds our control for Kim et al. 2021: what a network's confidence alone does to its masks.

Only the cross-entropy's gradient can raise a channel's noise above the threshold, and that gradient
vanishes where the network is sure of the label. Scaling the logits changes the confidence and
nothing else.
"""

from collections.abc import Iterator

from robustlens.experiments.claims import CONTROL, FAR_BETTER, about, claim, measured
from robustlens.experiments.entries import Grid, figure
from robustlens.experiments.kim2021.subjects import Subject, subjects
from robustlens.experiments.layouts import Claim, Curves, Series, Statistic
from robustlens.experiments.panels import LEAK_NOTE
from robustlens.experiments.study import Study
from robustlens.specs import Distillation

CURVES = {
    "Accuracy, robust channels": "robust_accuracy",
    "Accuracy, non-robust channels": "non_robust_accuracy",
    "No robust channel": "empty",
    "Mean confidence": "confidence",
}


@figure(
    "Robust channels against the network's confidence",
    "Our control, on clean images. The logits are multiplied by a factor, which changes no feature "
    "and no answer. Confidence is the probability that the network gives to its answer.",
)
def ib_confidence(study: Study) -> Grid:
    scales = study.settings.bottleneck.logit_scales

    def panel(subject: Subject) -> Curves:
        series = []
        for label, name in CURVES.items():
            y = tuple(
                Statistic(name, (source,), "true_label") for source in _at_each_scale(subject)
            )
            series.append(Series(label, "statistics", (), x=scales, y=y))
        title, ticks = (
            "\n".join(subject.names[:2]),
            tuple((scale, f"{scale:g}") for scale in scales),
        )
        return Curves(title, tuple(series), "Factor on the logits", "Percent", top=100, ticks=ticks)

    shown = {(subject.dataset, subject.arch): panel(subject) for subject in subjects(study)}
    return Grid.of(shown, len(study.settings.bottleneck.networks), LEAK_NOTE)


@about(ib_confidence)
def ib_confidence_claims(study: Study) -> Iterator[Claim]:
    rises = {}
    for subject in subjects(study):
        empty = [measured("empty", source, mask="true_label") for source in _at_each_scale(subject)]
        rises[", ".join(subject.names[:2])] = empty[-1] - empty[0]
    yield claim(
        "confidence_empties_masks",
        "Confidence alone leaves far more images without a robust channel.",
        "Images with no robust channel in percent, largest factor on the logits minus smallest",
        rises,
        above=FAR_BETTER,
        origin=CONTROL,
    )


def _at_each_scale(subject: Subject) -> list[Distillation]:
    """Return a distillation of clean images for each factor on the logits."""
    scales = subject.study.settings.bottleneck.logit_scales
    return [
        subject.distillation(None, masks=("true_label",), logit_scale=scale) for scale in scales
    ]

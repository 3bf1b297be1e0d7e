"""Checks an audit for the signs of gradient masking (Athalye et al. 2018; Carlini et al. 2019).

Those papers give no thresholds, so the thresholds here are our own, and they compare attacks image
by image. Passing every check does not prove that a model is robust.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from robustlens.evaluation.audits.records import ADDED, TRANSFER, UNMASKED, AuditRecord

# A weaker attack may beat a stronger attack on this fraction of the images.
TOLERATED_FRACTION = 0.01
# Above this logit margin, the other classes' probabilities are too small for a normal float32.
UNDERFLOW_MARGIN = 87
# This fraction of the images may have a margin above `UNDERFLOW_MARGIN`.
SATURATED_FRACTION = 0.05


@dataclass(frozen=True)
class Check:
    """A `Check` is the outcome of one test for gradient masking, with its evidence.

    `failed` is None if the test does not apply.
    """

    name: str
    failed: bool | None
    evidence: str


def checks_of(record: AuditRecord) -> list[Check]:
    """Run every check on an audit's record."""
    return [*_of_the_output(record), *_of_the_gradient(record), *_of_the_attacks(record)]


def _of_the_output(record: AuditRecord) -> Iterator[Check]:
    """Check whether the model's output is random, is probabilities, or is saturated."""
    is_random, is_squashed = record.diagnosis.is_random, record.diagnosis.is_squashed
    yield Check(
        "random",
        is_random,
        "The model's output changes from one pass to the next. So each gradient is a mean over "
        "several passes, and each accuracy is a mean over further passes."
        if is_random
        else "The model gives the same output on every pass.",
    )
    yield Check(
        "probabilities",
        is_squashed,
        "The model returns probabilities, which weaken an attack that takes them for logits. These "
        "attacks used the logits."
        if is_squashed
        else "The model returns logits.",
    )
    saturated, count = int((record.margins > UNDERFLOW_MARGIN).sum()), len(record.labels)
    yield Check(
        "saturation",
        saturated > SATURATED_FRACTION * count,
        f"For {saturated:,} of {count:,} images the model is so sure that the plain cross-entropy "
        "has no gradient." + " The audit's losses still have one." * bool(saturated),
    )


def _of_the_gradient(record: AuditRecord) -> Iterator[Check]:
    """Check whether the gradient is missing, and whether it is misleading."""
    if not record.diagnosis.has_gradient:
        yield Check("no-gradient", True, "The model gives no gradient for its input.")
        yield Check("misleading-gradient", None, "There is no gradient to examine.")
        return
    faults = record.diagnosis.faults
    is_all_missing = any(
        is_absent and count == examined for _, count, examined, is_absent in faults
    )
    for name, is_about_absence, if_passed in (
        ("no-gradient", True, "The gradient is finite and not zero."),
        ("misleading-gradient", False, "The gradient predicts how the output changes nearby."),
    ):
        evidence = [
            f"For {count} of {examined} images examined, the gradient {text}."
            for text, count, examined, is_absent in faults
            if is_absent == is_about_absence
        ]
        if record.diagnosis.is_random and not is_about_absence:
            yield Check(name, None, "Two passes of a random model cannot be compared.")
        elif is_all_missing and not is_about_absence:
            yield Check(name, None, "There is no gradient to examine.")
        else:
            yield Check(name, bool(evidence), " ".join(evidence) or if_passed)


def _of_the_attacks(record: AuditRecord) -> Iterator[Check]:
    """Check that no weak attack beats a stronger attack, and that a larger budget fools more."""
    names = list(record.attacks)
    unmasked = [name for name in names if name.startswith(UNMASKED)]
    transferred = [name for name in names if name.startswith(TRANSFER)]
    added = [name for name in names if name.startswith(ADDED)]
    black_box = ["random-points", "square", "sparse-rs", *transferred]
    white_box = [name for name in names if name not in black_box + added]

    def before(name: str) -> list[str]:
        return names[: names.index(name)] if name in names else []

    def beats(check: str, weak: list[str], strong: list[str], text: str, if_not_run: str) -> Check:
        """Check how many images the `weak` attacks fool although the `strong` attacks do not."""
        if not (weak := [name for name in weak if name in names]):
            return Check(check, None, if_not_run)
        count = int((_withstood(record, strong) & ~_withstood(record, weak)).sum())
        return Check(check, _is_many(count, record), text.format(_of_all(count, record)))

    not_run = "This attack does not apply to the model or to the threat."
    yield beats(
        "one-step",
        ["one-step"],
        ["pgd"],
        "One step fooled {}, although they withstood PGD.",
        not_run,
    )
    yield beats(
        "more-steps",
        ["more-steps"],
        before("more-steps"),
        "A new start with twice the steps fooled {}, although they withstood earlier attacks.",
        not_run,
    )
    yield beats(
        "straight-through",
        unmasked,
        before(unmasked[0]) if unmasked else [],
        "A gradient that bypasses the model's rounding, preprocessing or postprocessing fooled "
        "{}, although they withstood earlier attacks.",
        "No step was found in the model that the gradient could bypass.",
    )
    query_attack = "Sparse-RS" if "sparse-rs" in names else "Square"
    missed = "{}, although they withstood every attack that follows a gradient."
    yield beats("random-points", black_box[:1], white_box, f"Random noise fooled {missed}", not_run)
    yield beats(
        "queries",
        black_box[1:3],
        white_box,
        f"{query_attack}, which uses no gradient, fooled {missed}",
        not_run,
    )
    yield beats(
        "transfer",
        transferred,
        white_box,
        f"Attacks made on other models fooled {missed}",
        "There was no other model to transfer an attack from.",
    )
    if added:
        text = "The added attacks fooled {}, although they withstood all of the built-in ones."
        yield beats("adaptive", added, before(added[0]), text, not_run)
    if not record.probes:
        yield from (Check(name, None, not_run) for name in ("larger-budget", "no-budget"))
        return
    lost, unfooled = (
        int((record.probes[key] == 1).sum()) for key in ("twice the budget", "no budget")
    )
    yield Check(
        "larger-budget",
        _is_many(lost, record),
        f"With twice the budget, PGD failed on {_of_all(lost, record)}, although it had "
        "fooled them within the budget.",
    )
    yield Check(
        "no-budget",
        unfooled > max(len(record.labels) / record.classes, 1),
        f"With no limit on the change, {_of_all(unfooled, record)} withstood gradient ascent. "
        f"Guessing would get one in {record.classes:,} right.",
    )


def _withstood(record: AuditRecord, attacks: Iterable[str]) -> np.ndarray:
    """Return whether each image is correct when clean and under all of `attacks`.

    A randomised model counts as correct on an image if it is correct in most draws.
    """
    shares = [record.clean, *(record.attacks[name] for name in attacks)]
    return np.asarray(np.fmin.reduce(shares) > 0.5)


def _is_many(count: int, record: AuditRecord) -> bool:
    """Return whether `count` images are enough to fail a check.

    A single image may be luck, so it is never enough, however small the audit is.
    """
    return count > max(TOLERATED_FRACTION * len(record.labels), 1)


def _of_all(count: int, record: AuditRecord) -> str:
    return f"{count:,} of the {len(record.labels):,} images"

"""The signs of gradient masking (Athalye et al. 2018; Carlini et al. 2019), with their evidence.

Those papers give no thresholds. Ours compare attacks image by image. Passing proves nothing.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from robustlens.evaluation.audits.records import OWN, TRANSFER, UNMASKED, AuditRecord

TOLERATED = 0.01  # the share of images in which an attack may beat one that should be stronger
UNDERFLOW = 87  # the margin from which float32 has no normal number for a rival's probability
SATURATED = 0.05  # the share of images that may be so sure


@dataclass(frozen=True)
class Check:
    """`failed` is None for one that does not apply."""

    name: str
    failed: bool | None
    evidence: str


def checks_of(record: AuditRecord) -> list[Check]:
    return [*_of_the_output(record), *_of_the_gradient(record), *_of_the_attacks(record)]


def _of_the_output(record: AuditRecord) -> Iterator[Check]:
    is_random, is_squashed = record.diagnosis.is_random, record.diagnosis.is_squashed
    yield Check(
        "random",
        is_random,
        "The model's output changes from one pass to the next. The attacks averaged over its "
        "draws, and each accuracy is a mean over fresh ones."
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
    sure, count = int((record.margins > UNDERFLOW).sum()), len(record.labels)
    yield Check(
        "saturation",
        sure > SATURATED * count,
        f"For {sure:,} of {count:,} images the model is so sure that the plain cross-entropy has "
        "no gradient." + " These attacks used losses that keep one." * bool(sure),
    )


def _of_the_gradient(record: AuditRecord) -> Iterator[Check]:
    if not record.diagnosis.has_gradient:
        yield Check("no-gradient", True, "The model gives no gradient for its input.")
        yield Check("misleading-gradient", None, "There is no gradient to examine.")
        return
    faults = record.diagnosis.faults
    is_all_missing = any(
        is_absent and count == examined for _, count, examined, is_absent in faults
    )
    for name, wanted, sound in (
        ("no-gradient", True, "The gradient is finite and not zero."),
        ("misleading-gradient", False, "The gradient predicts how the output changes nearby."),
    ):
        found = [
            f"For {count} of {examined} images examined, the gradient {text}."
            for text, count, examined, is_absent in faults
            if is_absent == wanted
        ]
        if record.diagnosis.is_random and not wanted:
            yield Check(name, None, "Two passes of a random model cannot be compared.")
        elif is_all_missing and not wanted:
            yield Check(name, None, "There is no gradient to examine.")
        else:
            yield Check(name, bool(found), " ".join(found) or sound)


def _of_the_attacks(record: AuditRecord) -> Iterator[Check]:
    names = list(record.attacks)
    unmasked = [name for name in names if name.startswith(UNMASKED)]
    transferred = [name for name in names if name.startswith(TRANSFER)]
    own = [name for name in names if name.startswith(OWN)]
    blind = ["random-points", "square", "sparse-rs", *transferred]
    white_box = [name for name in names if name not in blind + own]

    def before(name: str) -> list[str]:
        return names[: names.index(name)] if name in names else []

    def beats(check: str, weak: list[str], strong: list[str], text: str, absent: str) -> Check:
        if not (weak := [name for name in weak if name in names]):
            return Check(check, None, absent)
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
        "A gradient that goes round the model's rounding, preprocessing or postprocessing fooled "
        "{}, although they withstood earlier attacks.",
        "No step was found in the model that the gradient could go round.",
    )
    asker = "Sparse-RS" if "sparse-rs" in names else "Square"
    missed = "{}, although they withstood every attack that follows a gradient."
    yield beats("random-points", blind[:1], white_box, f"Random noise fooled {missed}", not_run)
    yield beats(
        "queries",
        blind[1:3],
        white_box,
        f"{asker}, which only asks the model, fooled {missed}",
        not_run,
    )
    yield beats(
        "transfer",
        transferred,
        white_box,
        f"Attacks made on other models fooled {missed}",
        "There was no other model to transfer an attack from.",
    )
    if own:
        text = "The added attacks fooled {}, although they withstood all of the audit's own."
        yield beats("adaptive", own, before(own[0]), text, not_run)
    if not record.probes:
        yield from (Check(name, None, not_run) for name in ("larger-budget", "no-budget"))
        return
    lost, left = (int((record.probes[key] == 1).sum()) for key in ("twice the budget", "no budget"))
    yield Check(
        "larger-budget",
        _is_many(lost, record),
        f"With twice the budget, PGD failed on {_of_all(lost, record)}, although it had "
        "fooled them.",
    )
    yield Check(
        "no-budget",
        left > max(len(record.labels) / record.classes, 1),
        f"With no limit on the change, {_of_all(left, record)} withstood gradient ascent. Guessing "
        f"would get one in {record.classes:,} right.",
    )


def _withstood(record: AuditRecord, attacks: Iterable[str]) -> np.ndarray:
    """A random model counts as right where it is so in most draws."""
    shares = [record.clean, *(record.attacks[name] for name in attacks)]
    return np.asarray(np.fmin.reduce(shares) > 0.5)


def _is_many(count: int, record: AuditRecord) -> bool:
    """A single image is luck, however few there are."""
    return count > max(TOLERATED * len(record.labels), 1)


def _of_all(count: int, record: AuditRecord) -> str:
    return f"{count:,} of the {len(record.labels):,} images"

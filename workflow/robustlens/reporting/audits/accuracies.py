"""Tabulates an audit's accuracies, each in percent and with Wilson's 95% interval."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from robustlens.attacks import ATTACKS, BALLS
from robustlens.datasets.public.corruptions import CORRUPTIONS, SEVERITIES
from robustlens.errors import RobustlensError
from robustlens.evaluation.audits.records import ADDED, AuditRecord, Shares
from robustlens.evaluation.citation import Citation
from robustlens.registry.settings import read_number
from robustlens.reporting.audits.checks import checks_of
from robustlens.reporting.statistics import wilson
from robustlens.storage import open_hdf5

CLEAN, WORST, MEAN = "none", "worst", "mean"
# By default, a curve is tabulated at these multiples of the audited budget.
BUDGET_MULTIPLES = 0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4


def accuracy_of(shares: NDArray[Any]) -> dict[str, Any]:
    """Return the accuracy, its interval and the number of images, as a row of a table.

    `shares` says whether each image is classified correctly or, for a randomised model, in what
    fraction of the draws.
    """
    low, high = wilson(round(float(shares.sum())), len(shares))
    accuracy = 100 * float(shares.sum()) / len(shares)
    return {"accuracy": accuracy, "low": low, "high": high, "images": len(shares)}


def accuracy_at(distances: NDArray[Any], budgets: Iterable[float | str]) -> pd.DataFrame:
    """Tabulate, for each budget, the percentage of images whose distance exceeds it.

    A distance is the size of the smallest perturbation found to fool an image, or a certified
    radius.
    """
    numbers = [read_number("eps", budget) for budget in budgets]
    return pd.DataFrame({"eps": eps} | accuracy_of(distances > eps) for eps in numbers)


def corruption_table(correct: NDArray[np.bool_]) -> pd.DataFrame:
    """Tabulate the accuracy for each corruption and severity, followed by the means.

    `correct` has the shape (corruptions, severities, N). The means have no intervals, because all
    cells are measured on the same images.
    """
    cells = pd.DataFrame(
        {"corruption": name, "severity": severity} | accuracy_of(is_correct)
        for name, row in zip(CORRUPTIONS, correct, strict=True)
        for severity, is_correct in zip(SEVERITIES, row, strict=True)
    )
    overall = {"corruption": MEAN, "severity": MEAN, "accuracy": cells["accuracy"].mean()}
    means = [
        cells.groupby(grouped_by, sort=False, as_index=False)[["accuracy"]]
        .mean()
        .assign(**{averaged: MEAN})
        for grouped_by, averaged in (("corruption", "severity"), ("severity", "corruption"))
    ]
    table = pd.concat([cells, *means, pd.DataFrame([overall])], ignore_index=True)
    return table.assign(images=correct.shape[2])


def transfer_matrix(shares: Shares, names: Sequence[str]) -> pd.DataFrame:
    """Tabulate the accuracy of each tested model (columns) against each attacked model (rows)."""
    rows, columns = pd.Index(names, name="attacked"), pd.Index(names, name="tested")
    return pd.DataFrame(100 * shares.mean(2), rows, columns)


def threat_name(norm: str, eps: float, pixels: float | None = None) -> str:
    """Describe a threat model and its budget for a reader, as in "ℓ∞ ε=8/255"."""
    if pixels is not None:
        return f"rotations of {eps:g}° and shifts of {pixels:g} pixels"
    return f"{ATTACKS[norm].label} ε={ATTACKS[norm].budget_text(eps)}"


@dataclass(frozen=True)
class Audited:
    """`Audited` presents the audit of one model as accuracies, tables and a summary.

    `class_names` is empty if the labels have no names.
    """

    record: AuditRecord
    class_names: Sequence[str] = ()
    citation: Citation | None = None

    @classmethod
    def stored_in(cls, path: Path) -> Self:
        """Read an audit from the HDF5 file that the pipeline wrote."""
        with open_hdf5(path) as file:
            names = tuple(file.attrs["class_names"])
            return cls(AuditRecord.read(file), names, Citation.stored_in(file))

    @property
    def threat(self) -> str:
        return threat_name(self.record.norm, self.record.eps, self.record.pixels)

    @property
    def accuracy(self) -> float:
        """Return the percentage of images that are correct when clean and under every attack."""
        return float(accuracy_of(self.record.worst)["accuracy"])

    @property
    def interval(self) -> tuple[float, float]:
        """Return Wilson's 95% interval for `accuracy`."""
        row = accuracy_of(self.record.worst)
        return row["low"], row["high"]

    @property
    def flags(self) -> list[str]:
        """Return the names of the checks that failed."""
        return [check.name for check in checks_of(self.record) if check.failed]

    @property
    def has_curve(self) -> bool:
        return "least-distance" in self.record.attacks

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the accuracy left after each attack, and how many images it fooled first."""
        remaining, rows = self.record.clean, []
        for name, shares in {CLEAN: remaining, **self.record.attacks}.items():
            before, remaining = remaining, np.fmin(remaining, shares)
            rows.append(
                {"attack": name, **accuracy_of(remaining), "fooled": (before - remaining).sum()}
            )
        last = {"attack": WORST, **accuracy_of(self.record.worst)}
        last["fooled"] = (self.record.clean - self.record.worst).sum()
        return pd.DataFrame([*rows, last]).round({"fooled": 0}).astype({"fooled": int})

    def checks(self) -> pd.DataFrame:
        """Tabulate each check for gradient masking, with its result and its evidence."""
        results = {True: "failed", False: "passed", None: "not run"}
        return pd.DataFrame(
            {"check": check.name, "result": results[check.failed], "evidence": check.evidence}
            for check in checks_of(self.record)
        )

    def by_class(self) -> pd.DataFrame:
        """Tabulate the clean and the worst-case accuracy of each class."""
        record, names = self.record, dict(enumerate(self.class_names))
        return pd.DataFrame(
            {"class": names.get(label, label), "clean": 100 * record.clean[rows].mean()}
            | accuracy_of(record.worst[rows])
            for label in np.unique(record.labels).tolist()
            for rows in [record.labels == label]
        )

    def curve(self, budgets: Iterable[float | str] | None = None) -> pd.DataFrame:
        """Tabulate the accuracy at each budget: by default from 0 to four times the audit's."""
        if not self.has_curve:
            raise RobustlensError(
                "Least fooling distances need an l-p threat, and a model that has a gradient and "
                "is not random. Audit it at each budget instead."
            )
        defaults = (factor * self.record.eps for factor in BUDGET_MULTIPLES)
        return accuracy_at(self.record.distances, defaults if budgets is None else budgets)

    def summary(self) -> str:
        """Describe the audit's outcome in a few sentences."""
        record, (low, high) = self.record, self.interval
        accuracies = dict(self.to_frame()[["attack", "accuracy"]].to_numpy())
        full_audit = "AutoAttack" if record.norm in BALLS else "the standard one"
        is_weaker = record.effort == "quick" and record.norm != "spatial"
        sentences = [
            f"In this quick audit, which is less than {full_audit}, "
            * is_weaker
            + f"{self.accuracy:.1f}% of {len(record.labels):,} images withstand every attack at "
            f"{self.threat} (95% interval {low:.1f} to {high:.1f}), and "
            f"{accuracies[CLEAN]:.1f}% are right when clean."
        ]
        sentences += [f"Logits: {record.logits}."] * bool(record.logits)
        if (excess := accuracies.get("pgd", 0) - self.accuracy) >= 0.05:
            sentences.append(
                f"PGD alone leaves {accuracies['pgd']:.1f}%, which overstates the accuracy by "
                f"{excess:.1f} points."
            )
        standard = [accuracy for name, accuracy in accuracies.items() if not name.startswith(ADDED)]
        if any(name.startswith(ADDED) for name in accuracies):
            sentences.append(f"Without the added attacks, {min(standard[:-1]):.1f}% withstand.")
        if not self.flags:
            return " ".join([*sentences, "No check found a sign of gradient masking."])
        sentences.append(f"These checks failed: {', '.join(self.flags)}.")
        if self.accuracy >= 1:
            sentences.append("An attack that is made for this model may do better still.")
        return " ".join(sentences)

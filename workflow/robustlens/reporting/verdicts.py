"""Decides from a claim's measurements whether the claim holds."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from robustlens.experiments.layouts import Claim, Claims
from robustlens.reporting.quantities import Measured, history, measure
from robustlens.reporting.text import to_latex

HOLDS, FAILS, INCONCLUSIVE = "holds", "does not hold", "inconclusive"
COLUMNS = (
    *("claim", "verdict", "value", "low", "high", "above", "below", "published", "interval_over"),
    *("part", "parts", "reason", "statement", "statistic", "origin", "targets", "seeds"),
)


Row = Mapping[Hashable, Any]


@dataclass(frozen=True)
class Finding:
    """A `Finding` is the verdict on one part of a claim, with its value and 95% interval.

    `margin` is the distance from the value to the nearer of the claim's bounds. It is negative if
    the value lies beyond that bound.
    """

    part: str
    measured: Measured
    value: float
    low: float
    high: float
    verdict: str
    margin: float


def judge(claim: Claim) -> dict[str, object]:
    """Measure a claim, and return its row in the table of verdicts.

    A claim fails if any of its parts fails, and holds if all of them hold. The row shows the
    numbers of the weakest part.
    """
    row: dict[str, object] = {"claim": claim.name, "targets": " ".join(claim.targets)}
    row |= {
        key: value
        for key, value in vars(claim).items()
        if key in COLUMNS and not isinstance(value, tuple)
    }
    if not claim.parts:
        return row | {"verdict": INCONCLUSIVE, "parts": "", "reason": claim.obstacle}
    findings = [_judge_part(claim, part, measure(quantity)) for part, quantity in claim.parts]
    weakest = min(
        findings,
        key=lambda finding: ((FAILS, INCONCLUSIVE, HOLDS).index(finding.verdict), finding.margin),
    )
    obstacle = claim.obstacle or next(_failures_to_learn(claim), _obstacle_in(findings))
    reason = obstacle or (_why_inconclusive(weakest) if weakest.verdict == INCONCLUSIVE else "")
    return row | {
        "verdict": INCONCLUSIVE if obstacle else weakest.verdict,
        "value": weakest.value,
        "low": weakest.low,
        "high": weakest.high,
        "interval_over": "" if math.isnan(weakest.low) else weakest.measured.over,
        "seeds": " ".join(map(str, claim.seeds)),
        "part": weakest.part,
        "parts": "; ".join(
            f"{finding.part}: {finding.value:.3g}" for finding in findings if finding.part
        ),
        "reason": f"{reason} {weakest.measured.note}".strip(),
    }


def tabulate_claims(layout: Claims) -> tuple[pd.DataFrame, str]:
    """Judge every claim, and return the verdicts as a frame and as a LaTeX table.

    The LaTeX needs the packages booktabs and longtable.
    """
    numbers = pd.DataFrame(map(judge, layout.claims), columns=list(COLUMNS))
    rows = (
        (row["claim"], row["verdict"], estimate_text(row), threshold_text(row))
        for row in numbers.to_dict("records")
    )
    lines = [
        r"\begin{longtable}{llll}",
        rf"\caption{{{to_latex(f'{layout.title}. {layout.provenance}')}}} \\",
        r"\toprule Claim & Verdict & Value (95\% interval) & Holds if \\ \midrule",
        *(" & ".join(map(to_latex, row)) + r" \\" for row in rows),
        r"\bottomrule",
        r"\end{longtable}",
    ]
    return numbers, "\n".join(lines) + "\n"


def estimate_text(row: Row) -> str:
    """Format a claim's value and interval, as in "0.120 (0.080 to 0.160)"."""
    if pd.isna(row["value"]):
        return ""
    small = max(abs(row[key]) for key in ("value", "above", "below") if pd.notna(row[key])) <= 1
    value, low, high = (f"{row[key]:.{3 if small else 1}f}" for key in ("value", "low", "high"))
    return value if pd.isna(row["low"]) else f"{value} ({low} to {high})"


def threshold_text(row: Row) -> str:
    """Format the bounds within which a claim holds, as in "above -0.1 and below 0.1"."""
    bounds = (f"{side} {row[side]:.4g}" for side in ("above", "below") if pd.notna(row[side]))
    return " and ".join(bounds)


def _judge_part(claim: Claim, part: str, measured: Measured) -> Finding:
    value = float(measured.uncertain.value)
    low, high = value - measured.radius, value + measured.radius
    above = -math.inf if claim.above is None else claim.above
    below = math.inf if claim.below is None else claim.below
    verdict = INCONCLUSIVE
    if above < low and high < below:
        verdict = HOLDS
    elif high <= above or below <= low:
        verdict = FAILS
    margin = -math.inf if math.isnan(value) else min(value - above, below - value)
    return Finding(part, measured, value, low, high, verdict, margin)


def _obstacle_in(findings: list[Finding]) -> str:
    return next(
        (finding.measured.obstacle for finding in findings if finding.measured.obstacle), ""
    )


def _why_inconclusive(finding: Finding) -> str:
    if math.isnan(finding.value):
        return "The statistic is undefined."
    if math.isnan(finding.low):
        return f"Too few {finding.measured.over} for an interval."
    return "The interval includes the threshold."


def _failures_to_learn(claim: Claim) -> Iterator[str]:
    """Yield a sentence for each network whose final validation accuracy is too low."""
    for name, model, least_accuracy in claim.networks:
        last = history(model).iloc[-1]
        for kind, floor in (("clean", least_accuracy), ("adversarial", least_accuracy / 2)):
            if (accuracy := last.get(f"{kind}_val_accuracy", floor)) < floor:
                yield f"{name} did not learn: {accuracy:.1f}% {kind} accuracy, under {floor:g}%."

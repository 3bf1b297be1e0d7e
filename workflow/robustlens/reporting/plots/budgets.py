"""Draws accuracy against the attack's budget, or against the certified radius."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from robustlens.attacks import ATTACKS
from robustlens.evaluation.certification.certificates import Votes
from robustlens.reporting.audits.accuracies import Audited
from robustlens.reporting.plots import canvas

AXIS_IN_BUDGETS = 2.5  # An audit's x axis ends at this multiple of the audited budget.
UNITS = {"l0": "Changed pixels", "patch": "Side of the patch", "spatial": "Degrees of rotation"}
SMALL_BUDGET = 0.15  # Below this, l-inf budgets are shown in grey levels.


def budget_curve(axes: Axes, distances: NDArray[Any], colour: str) -> None:
    """Draw the percentage of images whose distance exceeds each budget, as a step curve."""
    steps = np.sort(np.append(distances[np.isfinite(distances)], 0))
    accuracies = 100 * (1 - np.searchsorted(np.sort(distances), steps, "right") / len(distances))
    end = max(steps[-1], axes.get_xlim()[1])
    axes.step(
        [*steps, end], [*accuracies, accuracies[-1]], where="post", color=colour, linewidth=1.2
    )


def budget_axes(axes: Axes, norm: str, longest: float) -> None:
    """Set the limits, labels and ticks for a plot of accuracy at budgets up to `longest`."""
    axes.set(xlim=(0, longest), ylim=(-2, 102), ylabel="Accuracy (%)")
    axes.set_xlabel(UNITS.get(norm, f"{ATTACKS[norm].label} budget ε"))
    if norm == "linf" and longest < SMALL_BUDGET:
        stride = 2.0 ** np.ceil(np.log2(255 * longest / 6))
        levels = np.arange(0, 255 * longest + 1e-9, stride)
        axes.set_xticks(levels / 255, [f"{level:g}/255" if level else "0" for level in levels])
    axes.grid(color="0.9", linewidth=0.5)


def audit_curves(axes: Axes, audits: Mapping[str, Audited]) -> None:
    """Draw each model's curve, with a dot and an interval at the audited budget.

    A model without a curve gets only two dots, for its clean and its audited accuracy.
    """
    colours, first = canvas.palette(audits), next(iter(audits.values())).record
    budget_axes(axes, first.norm, AXIS_IN_BUDGETS * first.eps or 1)
    for name, audit in audits.items():
        colour, (low, high) = colours[name], audit.interval
        if audit.has_curve:
            budget_curve(axes, audit.record.distances, colour)
        else:
            axes.plot(0, 100 * audit.record.clean.mean(), "o", color=colour, ms=4, clip_on=False)
        axes.vlines(first.eps, low, high, colour, linewidth=1)
        axes.plot(first.eps, audit.accuracy, "o", color=colour, ms=4)
    axes.legend(
        [Line2D([], [], color=colour, marker="o", ms=4) for colour in colours.values()],
        [f"{canvas.wrapped(name, 2)}: {audit.accuracy:.1f}%" for name, audit in audits.items()],
    )


def certified_curves(axes: Axes, record: Votes) -> None:
    """Draw the certified accuracy and, if it was measured, the accuracy under attack.

    The smoothed model's true robust accuracy lies between the two curves.
    """
    radii, names = record.smoothing.attacked_radii, ["Certified", "Under attack"]
    certified, attacked = canvas.palette(names).values()
    budget_axes(axes, "l2", 1.03 * max(radii[-1], record.largest_radius))
    axes.set_xlabel("ℓ₂ radius")
    budget_curve(axes, record.radii, certified)
    if record.was_attacked:
        axes.plot(radii, record.attacked_accuracy(radii), "o--", color=attacked, ms=4, lw=1.2)
    axes.legend(axes.lines, names[: len(axes.lines)])

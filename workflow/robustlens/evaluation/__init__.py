"""Accuracy under attack. This file declares an audit's efforts, and does not import torch."""

from dataclasses import dataclass

from robustlens.attacks import CUSTOMARY_BUDGETS, MOST_TARGETS
from robustlens.errors import RobustlensError, known_name
from robustlens.registry.settings import Setting

PGD_STEPS = 20
# How often a random model is asked about an attacked image. An image is attacked no further once
# every answer is wrong, which must not happen by luck to one that is right a tenth of the time.
VERDICT_DRAWS = 100


@dataclass(frozen=True)
class Effort:
    """Steps and queries are for each run. An image takes `passes` if it withstands them all."""

    steps: int
    targets: int
    runs_fab: bool
    l1_restarts: int
    random_points: int
    queries: int
    draws: int  # of a random model, for each gradient
    curve_targets: int

    @property
    def passes(self) -> int:
        runs = 3 + self.targets * (2.5 if self.runs_fab else 1) + 1.5 + self.curve_targets / 2
        return round(2 * self.steps * runs) + self.random_points + self.queries + 4 * PGD_STEPS


EFFORTS = {
    "quick": Effort(15, 2, False, 1, 10, 200, 8, 1),
    "standard": Effort(100, MOST_TARGETS, True, 5, 100, 5000, 20, MOST_TARGETS),
}


def checked_threat(norm: str, eps: float | str | None) -> tuple[str, float]:
    """The norm by its known name, and the budget as a number: by default the customary one."""
    norm = known_name("norm", str(norm), CUSTOMARY_BUDGETS)
    budget = Setting(float).read("eps", CUSTOMARY_BUDGETS[norm] if eps is None else eps, "")
    if not budget or (norm == "linf" and budget > 1):
        raise RobustlensError(
            f"eps must be above 0, and under l-inf at most 1, since pixels lie in [0, 1]: {eps}. "
            "For 8 grey levels, write 8/255."
        )
    return norm, budget

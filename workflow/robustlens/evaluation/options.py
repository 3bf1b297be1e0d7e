"""Defines the options of audits and certificates, with their defaults and their checks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from robustlens.attacks import CUSTOMARY_BUDGETS, CUSTOMARY_SHIFT, MOST_TARGETS
from robustlens.errors import RobustlensError, known_name
from robustlens.registry.settings import Setting, read_number

PGD_STEPS = 20
TRANSFERRED = "linf", "l2", "l1", "l0", "patch"  # the threats whose attacks follow a gradient
# How many times a randomised model classifies each attacked image. An image is attacked no further
# once every prediction is wrong, which must not happen by luck to an image that is classified
# correctly a tenth of the time.
VERDICT_DRAWS = 100
SIGMA, SAMPLES, ALPHA = 0.25, 100_000, 0.001  # of randomised smoothing, as in Cohen et al. 2019
MOST_SAMPLES = 10**9
SMOOTHING_CAVEAT = (
    "The certificates hold for the network's majority vote under noise, and not for the network "
    "itself."
)


@dataclass(frozen=True)
class Effort:
    """An `Effort` says how hard an audit searches. `steps` and `queries` are for each run."""

    steps: int
    targets: int
    runs_fab: bool
    l1_restarts: int
    random_points: int
    queries: int
    draws: int  # of a randomised model, averaged for each gradient
    curve_targets: int  # target classes in the search for each image's least fooling distance

    @property
    def passes(self) -> int:
        """Estimate the passes through the model for an image that withstands every attack."""
        runs = 3 + self.targets * (2.5 if self.runs_fab else 1) + 1.5 + self.curve_targets / 2
        return round(2 * self.steps * runs) + self.random_points + self.queries + 4 * PGD_STEPS


EFFORTS = {
    "quick": Effort(15, 2, False, 1, 10, 200, 8, 1),
    "standard": Effort(100, MOST_TARGETS, True, 5, 100, 5000, 20, MOST_TARGETS),
}


def checked_threat(
    norm: str, eps: float | str | None, known: Iterable[str] = CUSTOMARY_BUDGETS
) -> tuple[str, float]:
    """Check a threat model, and return the norm's name and the budget as a number.

    If `eps` is None, the budget is the customary budget of that norm.
    """
    norm = known_name("norm", str(norm), known)
    setting = Setting(type(CUSTOMARY_BUDGETS[norm]))
    budget = setting.read("eps", CUSTOMARY_BUDGETS[norm] if eps is None else eps, "")
    if (not budget and norm != "spatial") or (norm == "linf" and budget > 1):
        raise RobustlensError(
            f"eps must be above 0, and under l-inf at most 1, since pixels lie in [0, 1]: {eps}. "
            "For 8 grey levels, write 8/255."
        )
    return norm, budget


def checked_shift(norm: str, pixels: float | str | None) -> float | None:
    """Return the spatial threat's largest shift in pixels, or None for any other threat.

    If `pixels` is None, the spatial threat gets the customary shift.
    """
    if norm == "spatial":
        return float(
            Setting(float).read("pixels", CUSTOMARY_SHIFT if pixels is None else pixels, "")
        )
    if pixels is not None:
        raise RobustlensError(
            "`pixels` is the shift of the spatial threat. Other threats take only eps."
        )
    return None


@dataclass(frozen=True)
class Smoothing:
    """Holds the settings of randomised smoothing.

    `sigma` is the noise's standard deviation, `samples` is the number of noisy copies of each
    image, and `alpha` is the largest probability that a certificate is wrong.
    """

    sigma: float
    samples: int
    alpha: float

    @classmethod
    def checked(cls, sigma: float | str, samples: int | str, alpha: float | str) -> "Smoothing":
        """Read the settings from numbers or text, and refuse any that could certify nothing."""
        deviation, risk = (read_number(*pair) for pair in (("sigma", sigma), ("alpha", alpha)))
        count = read_number("samples", samples)
        if (
            not (0 < deviation < math.inf and 0 < risk < 0.5 and 1 <= count <= MOST_SAMPLES)
            or count % 1
        ):
            raise RobustlensError(
                "sigma must be above 0, alpha between 0 and 0.5, and samples a whole number "
                f"from 1 to {MOST_SAMPLES:,}. They are {sigma}, {alpha} and {samples}."
            )
        # Even a unanimous vote gives a lower bound of only alpha ** (1 / count), which must be
        # above a half to certify anything.
        if count <= (fewest := -math.log2(risk)):
            raise RobustlensError(
                f"With alpha={risk:g}, {count:g} samples can certify nothing. Give over "
                f"{int(fewest)}."
            )
        return cls(float(deviation), int(count), float(risk))

    @property
    def attacked_radii(self) -> list[float]:
        """Return the l2 radii to attack, which end a little past what 100,000 samples certify."""
        return [round(self.sigma * halves / 2, 9) for halves in (0, 1, 2, 3, 4, 6, 8)]

    def described(self) -> str:
        """Return the settings as text for a report."""
        return f"Noise: {self.sigma:g}. Samples: {self.samples:,}. Risk of error: {self.alpha:g}."

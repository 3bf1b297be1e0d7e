"""The config's `threats` section: each threat's budget, and the steps of its attacks."""

from typing import Annotated, Self

from pydantic import (
    model_validator,
)

from robustlens.attacks import ATTACKS
from robustlens.settings.fields import (
    Accepts,
    Count,
    PixelChange,
    Positive,
    Section,
    one_of,
)


def _variant_of(attack: str) -> Accepts:
    return one_of("variant", ATTACKS[attack].settings["variant"].choices)


class Steps(Section):
    steps: Count
    step_size: Positive


class ScaledSteps(Steps):
    step_size: Positive | None  # type: ignore[assignment]


class Threat(Section):
    eps: Positive
    training: Steps
    evaluation: Steps


class NormBallThreat(Threat):
    training: ScaledSteps
    evaluation: ScaledSteps

    @model_validator(mode="after")
    def _steps_reach_the_budget(self) -> Self:
        for name, walk in (("training", self.training), ("evaluation", self.evaluation)):
            if walk.step_size and walk.steps * walk.step_size < self.eps * (1 - 1e-9):
                raise ValueError(
                    f"{walk.steps} steps of {walk.step_size:g} cannot reach eps={self.eps:g}. "
                    f"Check eps (pixels range over [0, 1], so 8 levels are 8/255), or raise "
                    f"{name}.step_size."
                )
        return self


class LinfThreat(NormBallThreat):
    eps: PixelChange


class GaborThreat(Threat):
    variant: Annotated[str, _variant_of("gabor")] = "reference"


class SnowThreat(Threat):
    variant: Annotated[str, _variant_of("snow")] = "reference"


class Threats(Section):
    """In the order of the paper's Table 2."""

    linf: LinfThreat
    l2: NormBallThreat
    jpeg: Threat
    gabor: GaborThreat
    snow: SnowThreat

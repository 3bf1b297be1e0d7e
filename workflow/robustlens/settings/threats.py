"""Defines the config's `threats` section: each threat's budget, and the steps of its attacks."""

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
    """Sets how many steps an attack takes, and the size of each step."""

    steps: Count
    step_size: Positive


class ScaledSteps(Steps):
    """Sets an attack's steps. If `step_size` is null, the attack derives it from the budget."""

    step_size: Positive | None  # type: ignore[assignment]


class Threat(Section):
    """Sets a threat's budget `eps`, and its attack's steps in training and in evaluation."""

    eps: Positive
    training: Steps
    evaluation: Steps


class NormBallThreat(Threat):
    """Sets a threat whose budget `eps` is a norm. Its attacks' steps must reach `eps`."""

    training: ScaledSteps
    evaluation: ScaledSteps

    @model_validator(mode="after")
    def _steps_reach_the_budget(self) -> Self:
        for name, attack in (("training", self.training), ("evaluation", self.evaluation)):
            if attack.step_size and attack.steps * attack.step_size < self.eps * (1 - 1e-9):
                raise ValueError(
                    f"{attack.steps} steps of {attack.step_size:g} cannot reach eps={self.eps:g}. "
                    f"Check eps (pixels range over [0, 1], so 8 levels are 8/255), or raise "
                    f"{name}.step_size."
                )
        return self


class LinfThreat(NormBallThreat):
    """Sets the l-inf threat. Its `eps` is the largest change of a pixel value in [0, 1]."""

    eps: PixelChange


class GaborThreat(Threat):
    """Sets the Gabor noise threat, and which variant of its attack is used."""

    variant: Annotated[str, _variant_of("gabor")] = "reference"


class SnowThreat(Threat):
    """Sets the Snow threat, and which variant of its attack is used."""

    variant: Annotated[str, _variant_of("snow")] = "reference"


class Threats(Section):
    """Sets the five threat models, which are in the order of Table 2 of Cianfarani et al. 2022."""

    linf: LinfThreat
    l2: NormBallThreat
    jpeg: Threat
    gabor: GaborThreat
    snow: SnowThreat

"""Learning rates, updated after every batch."""

import math

from robustlens.specs import Recipe

COSINE_FLOOR = 1e-3  # share of the first rate: 0.1 falls to 1e-4
THIRDS_DECAY = 0.2  # after each third of the run
ONE_CYCLE_PEAK = 0.2  # share of the run


def learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    """The rate for the 0-based `step` of a run of `steps`."""
    if recipe.schedule == "cosine":
        wave = (1 + math.cos(math.pi * step / steps)) / 2
        return recipe.learning_rate * (COSINE_FLOOR + (1 - COSINE_FLOOR) * wave)
    if recipe.schedule == "thirds":
        return recipe.learning_rate * THIRDS_DECAY ** (3 * step // steps)
    progress = (step + 0.5) / steps
    triangle = min(progress / ONE_CYCLE_PEAK, (1 - progress) / (1 - ONE_CYCLE_PEAK))
    return recipe.learning_rate * triangle

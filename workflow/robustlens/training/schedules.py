"""Defines the learning-rate schedules.

Each returns a share of the learning rate for the 0-based `step` of a run of `steps` batches.
"""

import math

COSINE_FLOOR = 1e-3  # share of the first rate: 0.1 falls to 1e-4
THIRDS_DECAY = 0.2  # after each third of the run
ONE_CYCLE_PEAK = 0.2  # share of the run
CYCLE_PEAK = 0.025  # share of the run
CYCLE_START, CYCLE_END = 0.04, 4e-6  # shares of the highest rate


def cosine(step: int, steps: int) -> float:
    """Fall from the full rate to `COSINE_FLOOR` along half a cosine wave."""
    wave = (1 + math.cos(math.pi * step / steps)) / 2
    return COSINE_FLOOR + (1 - COSINE_FLOOR) * wave


def one_cycle(step: int, steps: int) -> float:
    """Rise linearly to the full rate at `ONE_CYCLE_PEAK` of the run, then fall linearly to 0."""
    progress = (step + 0.5) / steps
    return min(progress / ONE_CYCLE_PEAK, (1 - progress) / (1 - ONE_CYCLE_PEAK))


def thirds(step: int, steps: int) -> float:
    """Multiply the rate by `THIRDS_DECAY` after each third of the run."""
    return THIRDS_DECAY ** (3 * step // steps)


def constant(step: int, steps: int) -> float:
    """Keep the full rate throughout."""
    return 1.0


def tenths(step: int, steps: int) -> float:
    """Divide the rate by 10 at half way, and again at three quarters (Rice et al. 2020)."""
    return 0.1 ** ((2 * step >= steps) + (4 * step >= 3 * steps))


def triangle(step: int, steps: int) -> float:
    """Rise from 0 to the full rate at half way, and fall back (Wong et al. 2020, for CIFAR-10)."""
    return 1 - abs(2 * step / steps - 1)


def early_triangle(step: int, steps: int) -> float:
    """Rise from 0 to the full rate at two fifths, and fall back (Wong et al. 2020, for MNIST).

    This schedule is read one step ahead, so the first step's rate is above 0.
    """
    progress = (step + 1) / steps
    return min(progress / 0.4, (1 - progress) / 0.6)


def cosine_cycle(step: int, steps: int) -> float:
    """Rise and fall along two half cosines (Wang et al. 2023).

    This is the schedule of torch's OneCycleLR with pct_start=0.025.
    """
    peak = CYCLE_PEAK * steps - 1
    if step <= peak and peak > 0:
        return _half_cosine(CYCLE_START, 1, step / peak)
    return _half_cosine(1, CYCLE_END, (step - peak) / (steps - 1 - peak))


def _half_cosine(first: float, last: float, progress: float) -> float:
    return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2

"""Shares of the learning rate, for the 0-based `step` of a run of `steps` batches."""

import math

COSINE_FLOOR = 1e-3  # share of the first rate: 0.1 falls to 1e-4
THIRDS_DECAY = 0.2  # after each third of the run
ONE_CYCLE_PEAK = 0.2  # share of the run


def cosine(step: int, steps: int) -> float:
    wave = (1 + math.cos(math.pi * step / steps)) / 2
    return COSINE_FLOOR + (1 - COSINE_FLOOR) * wave


def one_cycle(step: int, steps: int) -> float:
    progress = (step + 0.5) / steps
    return min(progress / ONE_CYCLE_PEAK, (1 - progress) / (1 - ONE_CYCLE_PEAK))


def thirds(step: int, steps: int) -> float:
    return THIRDS_DECAY ** (3 * step // steps)

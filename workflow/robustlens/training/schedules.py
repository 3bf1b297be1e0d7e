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


def constant(step: int, steps: int) -> float:
    return 1.0


def tenths(step: int, steps: int) -> float:
    """A tenth from half way, and a hundredth from three quarters (Rice et al. 2020)."""
    return 0.1 ** ((2 * step >= steps) + (4 * step >= 3 * steps))


def triangle(step: int, steps: int) -> float:
    """From 0 up to the whole rate at half way, and back (Wong et al. 2020, for CIFAR-10)."""
    return 1 - abs(2 * step / steps - 1)


def early_triangle(step: int, steps: int) -> float:
    """The same with its peak at two fifths, and a step ahead (their MNIST schedule)."""
    progress = (step + 1) / steps
    return min(progress / 0.4, (1 - progress) / 0.6)

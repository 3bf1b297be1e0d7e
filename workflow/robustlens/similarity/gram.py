"""Centred Gram matrices, kept as triangles: the diagonal, then what lies above it by rows."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

CHUNK = 4096  # columns summed in the features' own precision, before float64 takes over
ROUNDING = 4  # variation within this many rounding units of the values themselves is no signal
SMALLEST_SQUARE = 1e-30  # float32 starts to lose digits below about 1e-38


def constant_below(rounding: float) -> tuple[float, float]:
    """Return the variance up to which features with this relative precision count as constant.

    It is a share of one sample's squared length, and at least the second number.
    """
    is_float32 = rounding == np.finfo(np.float32).eps
    return (ROUNDING * rounding) ** 2, SMALLEST_SQUARE if is_float32 else 0.0


def to_triangle(gram: Floats, first_sample: Floats) -> Floats:
    """All zero if the features are constant, to within the rounding of `first_sample`."""
    noise, floor = constant_below(float(np.finfo(first_sample.dtype).eps))
    size = float(np.square(first_sample, dtype=np.float64).sum())
    triangle = np.concatenate([gram.diagonal(), gram[upper_pairs(len(gram))]])
    constant = gram.diagonal().mean() <= max(noise * size, floor)
    return np.zeros_like(triangle) if constant else triangle


def triangle_of(features: Floats) -> Floats:
    gram = np.zeros((len(features), len(features)))
    for start in range(0, features.shape[1], CHUNK):
        # Subtracting a sample first is exact for close values, so a large mean costs no digits.
        chunk = features[:, start : start + CHUNK] - features[:1, start : start + CHUNK]
        chunk -= chunk.mean(0)
        gram += chunk @ chunk.T
    return to_triangle(gram, features[0])


def samples_in(triangles: Floats) -> int:
    return (math.isqrt(8 * triangles.shape[-1] + 1) - 1) // 2


@lru_cache(maxsize=2)  # batches come in two sizes at most
def upper_pairs(samples: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    rows, columns = np.triu_indices(samples, k=1)
    return rows, columns

"""Computes centred Gram matrices, and packs them as triangles.

A triangle is a flat array that holds the diagonal, and then the entries above it, row by row.
"""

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
    """Return two limits on the variance of features that count as constant at this precision.

    The first limit is a share of one sample's squared length, and the second is an absolute floor.
    The larger of the two applies.
    """
    is_float32 = rounding == np.finfo(np.float32).eps
    return (ROUNDING * rounding) ** 2, SMALLEST_SQUARE if is_float32 else 0.0


def to_triangle(gram: Floats, first_sample: Floats) -> Floats:
    """Pack a centred Gram matrix as a triangle.

    The triangle is all zero if the features are constant, to within the rounding error of
    `first_sample`.
    """
    noise, floor = constant_below(float(np.finfo(first_sample.dtype).eps))
    size = float(np.square(first_sample, dtype=np.float64).sum())
    triangle = np.concatenate([gram.diagonal(), gram[upper_pairs(len(gram))]])
    constant = gram.diagonal().mean() <= max(noise * size, floor)
    return np.zeros_like(triangle) if constant else triangle


def triangle_of(features: Floats) -> Floats:
    """Return the triangle of the centred Gram matrix of activations (samples, features)."""
    gram = np.zeros((len(features), len(features)))
    for start in range(0, features.shape[1], CHUNK):
        # Subtracting a sample first is exact for close values, so a large mean costs no digits.
        chunk = features[:, start : start + CHUNK] - features[:1, start : start + CHUNK]
        chunk -= chunk.mean(0)
        gram += chunk @ chunk.T
    return to_triangle(gram, features[0])


def samples_in(triangles: Floats) -> int:
    """Return the number of samples n that a triangle of n (n + 1) / 2 entries describes."""
    return (math.isqrt(8 * triangles.shape[-1] + 1) - 1) // 2


@lru_cache(maxsize=2)  # batches come in two sizes at most
def upper_pairs(samples: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the row and column indices of the entries above the diagonal, row by row."""
    rows, columns = np.triu_indices(samples, k=1)
    return rows, columns

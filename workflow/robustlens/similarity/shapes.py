"""Measures of how well one layer's cloud of images can be turned, or mapped, onto the other's."""

import math

import numpy as np

from robustlens.errors import RobustlensError
from robustlens.similarity.geometry import Geometry, basis, factor, spectrum


def angular_shape(x: Geometry, y: Geometry) -> float:
    return math.acos(_fit(x, y))


def orthogonal_procrustes(x: Geometry, y: Geometry) -> float:
    return math.sqrt(2 - 2 * _fit(x, y))


def size_and_shape(x: Geometry, y: Geometry) -> float:
    first, second = _size(x), _size(y)
    return math.sqrt(max(first + second - 2 * _fit(x, y) * math.sqrt(first * second), 0))


def aligned_cosine(x: Geometry, y: Geometry) -> float:
    """The mean cosine of each image with itself, after the best rotation. Zero rows are skipped."""
    first, second = factor(x, False), factor(y, False)
    left, _, right = np.linalg.svd(first.T @ second, full_matrices=False)
    products = ((first @ left) * (second @ right.T)).sum(1)
    squares = np.square(first).sum(1), np.square(second).sum(1)
    kept = np.all([one > 4 * x.rounding * one.mean() for one in squares], axis=0)
    return float((products[kept] / np.sqrt(squares[0] * squares[1])[kept]).mean())


def linear_regression(x: Geometry, y: Geometry) -> float:
    """The share of x's variance that y explains."""
    _check_leaves_room("Linear regression", y)
    return float(np.square(basis(y, True).T @ factor(x, True)).sum() / _size(x))


def gulp(x: Geometry, y: Geometry, ridge: float) -> float:
    """Squared, as in ReSi. The `ridge` is a share of each layer's variance."""
    if not ridge:
        _check_leaves_room("GULP without a ridge", x, y)
    projections = []
    for layer in (x, y):
        values, vectors = spectrum(layer, True)
        shrunk = vectors * np.sqrt(values / (values + ridge * values.sum()))
        projections.append(shrunk if ridge else basis(layer, True))
    first, second = projections
    pairs = (first, first), (second, second), (first, second)
    own, other, cross = (np.square(a.T @ b).sum() for a, b in pairs)
    return max(float(own + other - 2 * cross), 0)


def eigenspace_overlap(x: Geometry, y: Geometry) -> float:
    _check_leaves_room("Eigenspace overlap", x, y, centred=False)
    # The larger rank takes the place of the larger width, so that dead channels do not count.
    overlaps = basis(x, False).T @ basis(y, False)
    return float(np.square(overlaps).sum() / max(overlaps.shape))


def _size(layer: Geometry) -> float:
    return float(spectrum(layer, True)[0].sum())


def _fit(x: Geometry, y: Geometry) -> float:
    """The nuclear norm of X'Y, for centred layers of size 1."""
    overlap = np.linalg.svdvals(factor(x, True).T @ factor(y, True)).sum()
    return min(float(overlap) / math.sqrt(_size(x) * _size(y)), 1)


def _check_leaves_room(measure: str, *layers: Geometry, centred: bool = True) -> None:
    for layer in layers:
        if basis(layer, centred).shape[1] >= layer.samples - centred:
            raise RobustlensError(
                f"{measure} needs more images than a layer has features. This one can fit anything "
                f"on {layer.samples} images, so the value would be the same for any data. Use more "
                "images, pool='mean', or another measure."
            )

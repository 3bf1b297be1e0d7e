"""Defines the measures of how well one layer can be rotated, or mapped linearly, onto another."""

import math

import numpy as np

from robustlens.errors import RobustlensError
from robustlens.similarity.geometry import Geometry, basis, factor, spectrum


def angular_shape(x: Geometry, y: Geometry) -> float:
    """Return the angle between the centred layers after the best rotation, in radians."""
    return math.acos(_alignment(x, y))


def orthogonal_procrustes(x: Geometry, y: Geometry) -> float:
    """Return the distance after the best rotation, between centred layers scaled to norm 1."""
    return math.sqrt(2 - 2 * _alignment(x, y))


def size_and_shape(x: Geometry, y: Geometry) -> float:
    """Return the distance after the best rotation, between centred layers at their own scales."""
    first, second = _squared_norm(x), _squared_norm(y)
    return math.sqrt(max(first + second - 2 * _alignment(x, y) * math.sqrt(first * second), 0))


def aligned_cosine(x: Geometry, y: Geometry) -> float:
    """Return the mean cosine between an image's rows in the two layers, after the best rotation.

    An image whose row is zero in either layer is skipped.
    """
    first, second = factor(x, False), factor(y, False)
    left, _, right = np.linalg.svd(first.T @ second, full_matrices=False)
    products = ((first @ left) * (second @ right.T)).sum(1)
    squares = np.square(first).sum(1), np.square(second).sum(1)
    is_nonzero = np.all([square > 4 * x.rounding * square.mean() for square in squares], axis=0)
    return float((products[is_nonzero] / np.sqrt(squares[0] * squares[1])[is_nonzero]).mean())


def linear_regression(x: Geometry, y: Geometry) -> float:
    """Return the share of the variance of `x` that a linear regression on `y` explains."""
    _check_enough_images("Linear regression", y)
    return float(np.square(basis(y, True).T @ factor(x, True)).sum() / _squared_norm(x))


def gulp(x: Geometry, y: Geometry, ridge: float) -> float:
    """Return the squared GULP distance, as ReSi does.

    GULP bounds how far the predictions of ridge regressions on the two layers can differ. The
    `ridge` is given as a share of each layer's variance.
    """
    if not ridge:
        _check_enough_images("GULP without a ridge", x, y)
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
    """Return the overlap, from 0 to 1, of the spaces that the two uncentred layers span."""
    _check_enough_images("Eigenspace overlap", x, y, centred=False)
    # The divisor is the larger rank and not the larger width, so that dead channels do not count.
    overlaps = basis(x, False).T @ basis(y, False)
    return float(np.square(overlaps).sum() / max(overlaps.shape))


def _squared_norm(layer: Geometry) -> float:
    """Return the squared Frobenius norm of the centred layer."""
    return float(spectrum(layer, True)[0].sum())


def _alignment(x: Geometry, y: Geometry) -> float:
    """Return the nuclear norm of X'Y, for centred layers scaled to a Frobenius norm of 1."""
    overlap = np.linalg.svdvals(factor(x, True).T @ factor(y, True)).sum()
    return min(float(overlap) / math.sqrt(_squared_norm(x) * _squared_norm(y)), 1)


def _check_enough_images(measure: str, *layers: Geometry, centred: bool = True) -> None:
    """Refuse a layer whose rank is so high that it can fit anything on these images."""
    for layer in layers:
        if basis(layer, centred).shape[1] >= layer.samples - centred:
            raise RobustlensError(
                f"{measure} needs more images than a layer has features. This one can fit anything "
                f"on {layer.samples} images, so the value would be the same for any data. Use more "
                "images, pool='mean', or another measure."
            )

"""Defines the measures of whether two layers give each image the same `k` nearest neighbours.

Neighbours are found by cosine similarity.
"""

import math

import numpy as np
from numpy.typing import NDArray

from robustlens.errors import RobustlensError
from robustlens.similarity.geometry import Geometry, cosines, nearest, once_per_layer
from robustlens.similarity.gram import Floats


def jaccard(x: Geometry, y: Geometry, k: int) -> float:
    """Return the mean over images of the intersection over union of their two neighbour sets."""
    shared = _matches(x, y, k).sum((1, 2))
    return float((shared / (2 * k - shared)).mean())


def mutual_knn(x: Geometry, y: Geometry, k: int) -> float:
    """Return the mean share of an image's `k` neighbours that both layers have."""
    return float(_matches(x, y, k).sum((1, 2)).mean() / k)


def rank_similarity(x: Geometry, y: Geometry, k: int) -> float:
    """Return the mean agreement of the neighbours, weighted by their ranks.

    A shared neighbour counts for more the nearer it ranks, and the more alike its two ranks are.
    """
    matches, ranks = _matches(x, y, k), np.arange(1, k + 1)
    weights = 2 / ((1 + abs(ranks - ranks[:, None])) * (ranks + ranks[:, None]))
    best = np.append(1, np.cumsum(1 / ranks))  # the top score for each count of shared neighbours
    return float(((matches * weights).sum((1, 2)) / best[matches.sum((1, 2))]).mean())


def second_order_cosine(x: Geometry, y: Geometry, k: int) -> float:
    """Return how alike the layers' cosine distances from an image to its neighbours are.

    An image's neighbours are those of either layer. Its score is the cosine between the two vectors
    of distances, and the result is the mean over images.
    """
    either = np.hstack([_neighbours(x, k), _neighbours(y, k)])
    is_new = np.hstack([np.ones((x.samples, k), bool), ~_matches(x, y, k).any(1)])
    first, second = (
        is_new * (1 - np.take_along_axis(cosines(layer), either, 1)) for layer in (x, y)
    )
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(((first * second).sum(1) / lengths.clip(1e-300)).mean())


def cknna(x: Geometry, y: Geometry, k: int) -> float:
    """Return the CKA of the cosines between mutual neighbours (Huh et al. 2024)."""
    shared = _is_neighbour(x, k) & _is_neighbour(y, k)
    scale = _self_hsic(x, k) * _self_hsic(y, k)
    cross = _hsic(shared * cosines(x), shared * cosines(y))
    return cross / math.sqrt(scale) if scale > 0 else math.nan


@once_per_layer
def _neighbours(layer: Geometry, k: int) -> NDArray[np.intp]:
    if not 1 <= k < layer.samples - 1:
        raise RobustlensError(
            f"k must be at least 1, and there must be over k + 1 images: k is {k}, with "
            f"{layer.samples} images. Use more images, or a smaller k."
        )
    return nearest(cosines(layer), k, layer.tolerance)


def _matches(x: Geometry, y: Geometry, k: int) -> NDArray[np.bool_]:
    """Return whether two neighbours are the same image, for each (image, rank in x, rank in y)."""
    return np.asarray(_neighbours(x, k)[:, :, None] == _neighbours(y, k)[:, None, :])


def _is_neighbour(layer: Geometry, k: int) -> NDArray[np.bool_]:
    mask = np.zeros((layer.samples,) * 2, bool)
    np.put_along_axis(mask, _neighbours(layer, k), True, 1)
    return mask


@once_per_layer
def _self_hsic(layer: Geometry, k: int) -> float:
    kernel = _is_neighbour(layer, k) * cosines(layer)
    return _hsic(kernel, kernel)


def _hsic(first: Floats, second: Floats) -> float:
    """Return the unbiased HSIC, up to a constant factor.

    The kernels must have zero diagonals, but need not be symmetric.
    """
    n, sums = len(first), first.sum() * second.sum()
    paths = first.sum(0) @ second.sum(1)
    return float((first * second.T).sum() + sums / ((n - 1) * (n - 2)) - 2 * paths / (n - 2))

"""Measures of whether two layers give each image the same `k` neighbours, by cosine."""

import math

import numpy as np
from numpy.typing import NDArray

from robustlens.errors import RobustlensError
from robustlens.similarity.geometry import Geometry, cosines, nearest, once_per_layer
from robustlens.similarity.gram import Floats


def jaccard(x: Geometry, y: Geometry, k: int) -> float:
    shared = _matches(x, y, k).sum((1, 2))
    return float((shared / (2 * k - shared)).mean())


def mutual_knn(x: Geometry, y: Geometry, k: int) -> float:
    return float(_matches(x, y, k).sum((1, 2)).mean() / k)


def rank_similarity(x: Geometry, y: Geometry, k: int) -> float:
    """A shared neighbour counts for more the higher, and the more alike, its two ranks are."""
    matches, ranks = _matches(x, y, k), np.arange(1, k + 1)
    weights = 2 / ((1 + abs(ranks - ranks[:, None])) * (ranks + ranks[:, None]))
    best = np.append(1, np.cumsum(1 / ranks))  # for each number of shared neighbours
    return float(((matches * weights).sum((1, 2)) / best[matches.sum((1, 2))]).mean())


def second_order_cosine(x: Geometry, y: Geometry, k: int) -> float:
    either = np.hstack([_neighbours(x, k), _neighbours(y, k)])
    is_new = np.hstack([np.ones((x.samples, k), bool), ~_matches(x, y, k).any(1)])
    first, second = (is_new * (1 - np.take_along_axis(cosines(one), either, 1)) for one in (x, y))
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(((first * second).sum(1) / lengths.clip(1e-300)).mean())


def cknna(x: Geometry, y: Geometry, k: int) -> float:
    """CKA of the cosines between mutual neighbours (Huh et al. 2024)."""
    shared = _is_neighbour(x, k) & _is_neighbour(y, k)
    scale = _with_itself(x, k) * _with_itself(y, k)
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
    """(image, rank in x, rank in y): whether those two neighbours are one image."""
    return np.asarray(_neighbours(x, k)[:, :, None] == _neighbours(y, k)[:, None, :])


def _is_neighbour(layer: Geometry, k: int) -> NDArray[np.bool_]:
    mask = np.zeros((layer.samples,) * 2, bool)
    np.put_along_axis(mask, _neighbours(layer, k), True, 1)
    return mask


@once_per_layer
def _with_itself(layer: Geometry, k: int) -> float:
    kernel = _is_neighbour(layer, k) * cosines(layer)
    return _hsic(kernel, kernel)


def _hsic(first: Floats, second: Floats) -> float:
    """The unbiased estimator, up to a factor. The kernels have zero diagonals, and no symmetry."""
    n, sums = len(first), first.sum() * second.sum()
    paths = first.sum(0) @ second.sum(1)
    return float((first * second.T).sum() + sums / ((n - 1) * (n - 2)) - 2 * paths / (n - 2))

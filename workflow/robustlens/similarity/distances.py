"""Defines the measures that compare all distances, or angles, between images in each layer."""

import math

import numpy as np

from robustlens.similarity.geometry import (
    Geometry,
    distances,
    nearest,
    once_per_layer,
    unit_diagonal,
    with_ties,
)
from robustlens.similarity.gram import Floats, upper_pairs

IMD_NEIGHBOURS = 5
IMD_TIMES = np.logspace(-1, 1, 256)


def biased_cka(x: Geometry, y: Geometry) -> float:
    """Return the biased CKA, which is the cosine between the two centred Gram matrices."""
    return _cosine(x.centred(), y.centred())


def distance_correlation(x: Geometry, y: Geometry) -> float:
    """Return the distance correlation, from the double-centred Euclidean distances of images."""
    return math.sqrt(max(_cosine(_double_centred(x), _double_centred(y)), 0))


def unbiased_distance_correlation(x: Geometry, y: Geometry) -> float:
    """Return the bias-corrected squared distance correlation (Szekely and Rizzo 2014).

    It estimates the square without taking a root, and can be slightly negative.
    """
    return _cosine(_u_centred(x), _u_centred(y))


def rsa(x: Geometry, y: Geometry) -> float:
    """Return Spearman's correlation between the layers' image-by-image Pearson correlations."""
    return _cosine(_ranked_correlations(x), _ranked_correlations(y))


def rsm_difference(x: Geometry, y: Geometry) -> float:
    """Return the spectral norm of the difference between the distance matrices, as ReSi does."""
    return float(abs(np.linalg.eigvalsh(distances(x) - distances(y))).max())


def imd(x: Geometry, y: Geometry) -> float:
    """Return the intrinsic multi-scale distance (Tsitsulin et al. 2020).

    It is the largest weighted gap between the heat traces of the layers' neighbour graphs. We use
    exact eigenvalues in place of the paper's stochastic estimate.
    """
    weights = np.exp(-2 * (IMD_TIMES + 1 / IMD_TIMES))
    return float(1e6 * (weights * abs(_heat_trace(x) - _heat_trace(y))).max())


def magnitude_difference(x: Geometry, y: Geometry) -> float:
    """Return the absolute difference between the lengths of the layers' mean activations."""
    return abs(
        math.sqrt(max(x.required_moments.square, 0)) - math.sqrt(max(y.required_moments.square, 0))
    )


def concentricity_difference(x: Geometry, y: Geometry) -> float:
    """Return the absolute difference in the mean cosine of an image with its layer's mean."""
    return abs(_concentricity(x) - _concentricity(y))


def uniformity_difference(x: Geometry, y: Geometry) -> float:
    """Return the absolute difference in how evenly the two layers spread the images."""
    return abs(_uniformity(x) - _uniformity(y))


def _cosine(first: Floats, second: Floats) -> float:
    scale = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(np.vdot(first, second)) / scale if scale else math.nan


@once_per_layer
def _double_centred(layer: Geometry) -> Floats:
    means = distances(layer).mean(0)
    return np.asarray(distances(layer) - means - means[:, None] + means.mean())


@once_per_layer
def _u_centred(layer: Geometry) -> Floats:
    """Return the U-centred distance of each pair of images (Szekely and Rizzo 2014)."""
    means = distances(layer).sum(0) / (layer.samples - 2)
    centred = distances(layer) - means - means[:, None] + means.sum() / (layer.samples - 1)
    return np.asarray(centred[upper_pairs(layer.samples)])


@once_per_layer
def _ranked_correlations(layer: Geometry) -> Floats:
    """Return the centred ranks of the Pearson correlations between all pairs of images.

    The correlations are the cosines of the Gram matrix G - ss'/p, where s holds the sum of each
    image's features and p is the number of features.
    """
    from scipy.stats import rankdata

    sums, width = layer.required_moments.sums, layer.required_moments.width
    correlations = unit_diagonal(layer.uncentred() - np.outer(sums, sums) / width, layer.rounding)
    ranks: Floats = rankdata(with_ties(correlations[upper_pairs(layer.samples)], layer.tolerance))
    return np.asarray((ranks - ranks.mean()) * (width > 1))


@once_per_layer
def _heat_trace(layer: Geometry) -> Floats:
    """Return the heat trace per image of the nearest-neighbour graph, at each of `IMD_TIMES`."""
    links = np.zeros((layer.samples,) * 2)
    count = min(IMD_NEIGHBOURS, layer.samples - 1)
    squares = np.square(distances(layer))
    np.put_along_axis(links, nearest(-squares, count, layer.tolerance * squares.mean()), 1, 1)
    roots = np.sqrt((links := np.maximum(links, links.T)).sum(0))
    eigenvalues = 1 - np.linalg.eigvalsh(links / roots / roots[:, None])
    return np.asarray(np.exp(-np.outer(IMD_TIMES, eigenvalues)).mean(1))


@once_per_layer
def _concentricity(layer: Geometry) -> float:
    """Return the mean cosine of an image with the layer's mean. A zero vector has cosine 0."""
    products = layer.required_moments.along + layer.required_moments.square
    lengths = np.sqrt((layer.uncentred().diagonal() * layer.required_moments.square).clip(0))
    return float((products / np.where(lengths > 0, lengths, np.inf)).clip(-1, 1).mean())


@once_per_layer
def _uniformity(layer: Geometry) -> float:
    """Return the log of the mean of exp(-2 d^2), over the distances d between images."""
    return math.log(np.exp(-2 * np.square(distances(layer))).mean())

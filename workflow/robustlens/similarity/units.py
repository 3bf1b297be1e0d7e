"""Defines the measures that match single features, and those that compare classifiers' logits."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import jensenshannon
from scipy.special import softmax

from robustlens.errors import RobustlensError
from robustlens.runtime.hardware.memory import require_memory
from robustlens.similarity.gram import Floats


def hard_correlation(x: Floats, y: Floats) -> float:
    """Return the mean correlation of the features under the best one-to-one matching."""
    correlations = _correlations(x, y)
    return float(correlations[linear_sum_assignment(correlations, maximize=True)].mean())


def soft_correlation(x: Floats, y: Floats) -> float:
    """Return the mean of each feature's best correlation, averaged over both directions."""
    correlations = _correlations(x, y)
    return float(correlations.max(0).mean() + correlations.max(1).mean()) / 2


def permutation_procrustes(x: Floats, y: Floats) -> float:
    """Return the distance between the layers after the best permutation of their features.

    The narrower side is padded with zero features.
    """
    width = max(x.shape[1], y.shape[1])
    x, y = (np.pad(layer, ((0, 0), (0, width - layer.shape[1]))) for layer in (x, y))
    left, right = linear_sum_assignment(_products(x, y), maximize=True)
    return float(np.linalg.norm(x[:, left] - y[:, right]))


def disagreement(x: Floats, y: Floats) -> float:
    """Return the share of images for which two sets of logits predict different classes."""
    _check_same_classes(x, y)
    return float((x.argmax(1) != y.argmax(1)).mean())


def jsd(x: Floats, y: Floats) -> float:
    """Return the mean Jensen-Shannon divergence between the class probabilities, in bits.

    SciPy returns the divergence's square root. Rounding can make that root NaN where the divergence
    is zero, so NaN is read as 0.
    """
    _check_same_classes(x, y)
    with np.errstate(invalid="ignore"):
        roots = jensenshannon(softmax(x, axis=1), softmax(y, axis=1), base=2, axis=1)
    return float(np.square(np.nan_to_num(roots)).mean())


def _correlations(x: Floats, y: Floats) -> Floats:
    """Return the correlation of each feature of `x` with each feature of `y`.

    A constant feature, such as a dead channel, has no correlation and is left out.
    """
    centred = [layer - layer[0] - (layer - layer[0]).mean(0) for layer in (x, y)]
    varying = [layer[:, layer.any(0)] for layer in centred]
    first, second = (layer / np.linalg.norm(layer, axis=0) for layer in varying)
    return _products(first, second)


def _products(x: Floats, y: Floats) -> Floats:
    what = f"Matching {x.shape[1]:,} features to {y.shape[1]:,}"
    require_memory(16 * x.shape[1] * y.shape[1], what, "Use narrower layers.")
    return x.T @ y


def _check_same_classes(x: Floats, y: Floats) -> None:
    if x.shape[1] != y.shape[1] or x.shape[1] < 2:
        raise RobustlensError(
            f"This measure compares logits of the same classes, but the layers have {x.shape[1]:,} "
            f"and {y.shape[1]:,} values. Choose the outputs of two such classifiers."
        )

"""Computes linear CKA between all pairs of layers, from one batch's Gram triangles at a time.

Each triangle (see gram.py) becomes a vector, such that the dot product of two vectors is the HSIC
of their layers. A whole heatmap then takes one matrix product.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robustlens.errors import RobustlensError
from robustlens.runtime.reading.labels import class_indices
from robustlens.similarity.base import Labels, OverBatches, Terms
from robustlens.similarity.gram import Floats, samples_in, upper_pairs

# Unbiased HSIC of a layer with itself vanishes if, say, only one sample differs from the rest.
# A value below this share of the biased HSIC's diagonal term is rounding error, and counts as zero.
DEGENERATE = 1e-10


@dataclass(frozen=True)
class Cka(OverBatches):
    """Computes minibatch CKA (Nguyen et al. 2021). A constant or non-finite layer gets NaN."""

    debiased: bool = True

    @np.errstate(invalid="ignore")
    def terms(self, left: Floats, right: Floats, labels: Labels = None) -> Terms:
        vectors_of = _u_centred if self.debiased else _weighted
        rows = vectors_of(left)
        columns = rows if right is left else vectors_of(right)
        return rows @ columns.T, _squared_norms(rows, left), _squared_norms(columns, right)

    @np.errstate(invalid="ignore")
    def terms_of_features(self, left: Sequence[Floats], right: Sequence[Floats]) -> Terms:
        """Return the same terms as `terms`, but from activations instead of Gram triangles.

        The matrix products are features by features, which is cheaper if there are more images than
        features.
        """
        rows, columns = ([_centred(layer) for layer in side] for side in (left, right))
        cross = np.array([[self._hsic(x, y) for y in columns] for x in rows])
        return cross, *(np.array([self._self_hsic(x) for x in side]) for side in (rows, columns))

    def _hsic(self, x: Floats, y: Floats) -> float:
        """Return the HSIC of centred features (if unbiased: Song et al. 2012, equation 5)."""
        n, trace = len(x), np.square(x.T @ y).sum()
        if not self.debiased:
            return float(trace / (n - 1) ** 2)
        first, second = (np.einsum("ij,ij->i", side, side) for side in (x, y))
        trace += first.sum() * second.sum() / ((n - 1) * (n - 2)) - n / (n - 2) * (first @ second)
        return float(trace / (n * (n - 3)))

    def _self_hsic(self, x: Floats) -> float:
        """Return a layer's HSIC with itself, or 0 if the value is only rounding error."""
        hsic, diagonal = self._hsic(x, x), np.square(np.einsum("ij,ij->i", x, x) / len(x)).sum()
        return 0.0 if hsic <= DEGENERATE * diagonal else hsic

    @np.errstate(invalid="ignore", divide="ignore")
    def scores(self, *totals: Floats) -> Floats:
        cross, left_norms, right_norms = totals
        scale = np.outer(np.sqrt(left_norms), np.sqrt(right_norms))
        return np.where(np.isfinite(scale) & (scale > 0), cross / scale, np.nan)


class SameClassShare(OverBatches):
    """Computes the share of CKA that comes from pairs of samples of the same class.

    This is C1 / (C1 + C2) of Cianfarani et al. 2022, B.7: the sum of K_ij L_ij over same-class
    pairs, divided by the sum over all pairs. Each sample paired with itself counts as same-class,
    so the share depends on the batch size.
    """

    @np.errstate(invalid="ignore")
    def terms(self, left: Floats, right: Floats, labels: Labels) -> Terms:
        if labels is None:
            raise RobustlensError(
                "The same-class share needs labels. Pass a Dataset that has them."
            )
        labels = class_indices(labels, len(labels)) if labels.ndim > 1 else labels
        first, second = upper_pairs(len(labels))
        same = np.concatenate([np.ones(len(labels), bool), labels[first] == labels[second]])
        rows, columns = _weighted(left), _weighted(right)
        return rows[:, same] @ columns[:, same].T, rows @ columns.T

    @np.errstate(invalid="ignore", divide="ignore")
    def scores(self, *totals: Floats) -> Floats:
        same_class, total = totals
        return np.where(total > 0, same_class / total, np.nan)


def _centred(features: Floats) -> Floats:
    shifted = features.astype(np.float64) - features[0]  # A constant layer becomes exactly zero.
    return np.asarray(shifted - shifted.mean(0))


def _weighted(triangles: Floats) -> Floats:
    """Turn triangles into vectors whose dot products are the biased HSIC, tr(KL) / (m - 1)^2."""
    samples = samples_in(triangles)
    vectors = triangles.astype(np.float64) / (samples - 1)
    vectors[:, samples:] *= np.sqrt(2)  # Each off-diagonal entry occurs twice in the matrix.
    return vectors


def _u_centred(triangles: Floats) -> Floats:
    """Turn triangles into vectors whose dot products are the unbiased HSIC.

    This is U-centring (Song et al. 2012; Szekely and Rizzo 2014). It needs each row's sum off the
    diagonal, which in a centred Gram matrix is minus the row's diagonal entry.
    """
    samples = samples_in(triangles)
    first, second = upper_pairs(samples)
    diagonals = triangles[:, :samples].astype(np.float64)
    shifts = (diagonals - diagonals.sum(1, keepdims=True) / (2 * (samples - 1))) / (samples - 2)
    vectors = triangles[:, samples:].astype(np.float64)
    for vector, shift in zip(vectors, shifts, strict=True):
        vector += shift[first] + shift[second]
    vectors *= np.sqrt(2 / (samples * (samples - 3)))
    return vectors


def _squared_norms(vectors: Floats, triangles: Floats) -> Floats:
    """Return each layer's HSIC with itself, or 0 where the value is only rounding error."""
    samples = samples_in(triangles)
    norms = np.einsum("ij,ij->i", vectors, vectors)
    diagonal = np.square(triangles[:, :samples] / samples, dtype=np.float64).sum(1)
    return np.where(norms <= DEGENERATE * diagonal, 0.0, norms)

"""Linear CKA of every layer against every layer, streamed over batches of Gram triangles.

Each triangle becomes a vector whose dot products are HSIC values, so a heatmap is one product.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robustlens.errors import RobustlensError
from robustlens.runtime.reading.labels import class_indices
from robustlens.similarity.base import Labels, OverBatches, Terms
from robustlens.similarity.gram import Floats, samples_in, upper_pairs

# Unbiased HSIC of a layer with itself vanishes if, say, only one sample differs from the rest.
# Below this share of the biased value, what is left is rounding.
DEGENERATE = 1e-10


@dataclass(frozen=True)
class Cka(OverBatches):
    """Minibatch CKA (Nguyen et al. 2021). A layer that is constant, or not finite, gets NaN."""

    debiased: bool = True

    @np.errstate(invalid="ignore")
    def terms(self, left: Floats, right: Floats, labels: Labels = None) -> Terms:
        vectors_of = _u_centred if self.debiased else _weighted
        rows = vectors_of(left)
        columns = rows if right is left else vectors_of(right)
        return rows @ columns.T, _squared_norms(rows, left), _squared_norms(columns, right)

    @np.errstate(invalid="ignore")
    def terms_of_features(self, left: Sequence[Floats], right: Sequence[Floats]) -> Terms:
        """The same from the activations, whose products are features by features."""
        rows, columns = ([_centred(layer) for layer in side] for side in (left, right))
        cross = np.array([[self._hsic(x, y) for y in columns] for x in rows])
        return cross, *(np.array([self._with_itself(x) for x in side]) for side in (rows, columns))

    def _hsic(self, x: Floats, y: Floats) -> float:
        """Song et al. 2012, equation 5, for centred features."""
        n, trace = len(x), np.square(x.T @ y).sum()
        if not self.debiased:
            return float(trace / (n - 1) ** 2)
        first, second = (np.einsum("ij,ij->i", side, side) for side in (x, y))
        trace += first.sum() * second.sum() / ((n - 1) * (n - 2)) - n / (n - 2) * (first @ second)
        return float(trace / (n * (n - 3)))

    def _with_itself(self, x: Floats) -> float:
        hsic, diagonal = self._hsic(x, x), np.square(np.einsum("ij,ij->i", x, x) / len(x)).sum()
        return 0.0 if hsic <= DEGENERATE * diagonal else hsic

    @np.errstate(invalid="ignore", divide="ignore")
    def scores(self, *totals: Floats) -> Floats:
        cross, left_norms, right_norms = totals
        scale = np.outer(np.sqrt(left_norms), np.sqrt(right_norms))
        return np.where(np.isfinite(scale) & (scale > 0), cross / scale, np.nan)


class SameClassShare(OverBatches):
    """C1 / (C1 + C2) of Cianfarani et al. 2022, B.7: the sum of K_ij L_ij within classes, over all.

    Each sample paired with itself counts as same-class, so the share depends on the batch size.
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
    """Dot products are tr(KL) / (m - 1)^2, the biased HSIC."""
    samples = samples_in(triangles)
    vectors = triangles.astype(np.float64) / (samples - 1)
    vectors[:, samples:] *= np.sqrt(2)  # each stands for two entries
    return vectors


def _u_centred(triangles: Floats) -> Floats:
    """Dot products are the unbiased HSIC (Song et al. 2012; Szekely and Rizzo 2014).

    In a centred Gram matrix, a row's sum off the diagonal is minus its diagonal entry.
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
    samples = samples_in(triangles)
    norms = np.einsum("ij,ij->i", vectors, vectors)
    diagonal = np.square(triangles[:, :samples] / samples, dtype=np.float64).sum(1)
    return np.where(norms <= DEGENERATE * diagonal, 0.0, norms)

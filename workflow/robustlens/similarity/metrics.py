"""Provides the public functions that score one pair of layers, with the same code as a heatmap."""

import math
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from robustlens.errors import RobustlensError
from robustlens.runtime.hardware.memory import require_memory
from robustlens.runtime.reading.labels import class_indices
from robustlens.runtime.sampling import SMALLEST_BATCH, deal_batches
from robustlens.similarity import BATCH_SIZE, MEASURES, SVCCA_COMPONENTS, MeasureKind
from robustlens.similarity.alignment import DEGENERATE, Cka, SameClassShare
from robustlens.similarity.base import Measure, OverFeatures, summed
from robustlens.similarity.geometry import Geometry
from robustlens.similarity.gram import ROUNDING, Floats, triangle_of
from robustlens.similarity.many_models import Representations
from robustlens.similarity.subspaces import Cca, Procrustes, Pwcca, Svcca


class Score(float):
    """A `Score` is a float that holds the value of a measure, and may carry a `baseline`.

    `baseline` is what the measure gives with one side's rows shuffled. It is None if the measure
    needs no baseline.
    """

    baseline: float | None = None

    def __repr__(self) -> str:
        known = "" if self.baseline is None else f" (shuffled: {self.baseline:.4g})"
        return float.__repr__(self) + known

    __str__ = float.__repr__


def measure(name: Any, x: Any, y: Any, labels: Any = None, **settings: Any) -> Score:
    """Return the measure called `name` between `x` and `y`, over all samples at once.

    `name` may be any of `MEASURES`, and `settings` are that measure's settings. Only "same-class"
    needs `labels`. "cka" is the unbiased estimator, as in `compare`.
    """
    kind = MEASURES.find(name)
    return _score(kind, kind.make(**kind.from_arguments(settings)), _Pair(x, y, labels))


def measures(x: Any, y: Any, names: Iterable[str] | None = None) -> dict[str, Score]:
    """Return several measures between `x` and `y` by name, sharing the work between them.

    Without `names`, the result has "cka" and every measure that is computed from the Gram matrices
    of all samples, except any that would be refused for these layers.
    """
    pair, scores = _Pair(x, y, None), {}
    default_names = ["cka", *(name for name, kind in MEASURES.items() if kind.gram)]
    for kind in map(MEASURES.find, default_names if names is None else names):
        with suppress(*[RobustlensError] * (names is None)):
            scores[kind.name] = _score(kind, kind.make(), pair)
    return scores


class _Pair:
    """Holds two sets of activations, and gives them in whichever form a measure takes."""

    def __init__(self, x: Any, y: Any, labels: Any) -> None:
        self.originals, self.features = (x, y), _matrices(x, y, SMALLEST_BATCH)
        self.images = len(self.features[0])
        self.labels = None if labels is None else class_indices(labels, self.images)

    @cached_property
    def geometries(self) -> list[Geometry]:
        what = f"Gram matrices of {self.images:,} samples"
        require_memory(80 * self.images**2, what, "Use fewer samples, or CKA.")
        return list(map(Geometry.of, self.features))

    @property
    def pooled(self) -> list[Floats]:
        """Average maps (N, C, H, W) over space and (N, L, C) over tokens, as `compare` does."""
        shaped = [
            matrix.reshape(np.shape(original))
            for matrix, original in zip(self.features, self.originals, strict=True)
        ]
        return [_matrix(layer.mean({4: (2, 3), 3: (1,)}.get(layer.ndim, ()))) for layer in shaped]


def _score(kind: MeasureKind, made: Measure, pair: _Pair) -> Score:
    if kind.name == "cka" and pair.images > max(layer.shape[1] for layer in pair.features):
        return Score(cka(*pair.features, debiased=True))  # This path needs no Gram matrix.
    source = {"raw": "features", "pooled": "pooled", None: "geometries"}[kind.features]
    both = Representations(kind, made, getattr(pair, source), pair.images, pair.labels)
    values, baseline = both.scores([0], [1])
    score = Score(_defined(values.item(), stacklevel=4))
    score.baseline = None if baseline is None else baseline.item()
    return score


def cka(x: Any, y: Any, debiased: bool = False) -> float:
    """Return the linear CKA of `x` and `y` over all samples at once (Kornblith et al. 2019).

    With `debiased`, it uses the unbiased estimator of HSIC, and the value can be negative.
    """
    x, y = _matrices(x, y, SMALLEST_BATCH if debiased else 2)
    if len(x) > max(x.shape[1], y.shape[1]):
        return _defined(_cka_in_feature_space(x, y, debiased))
    return _defined(Cka().scores(*Cka(debiased).terms(_triangle(x), _triangle(y))).item())


def online_cka(
    x: Any, y: Any, batch_size: int = BATCH_SIZE, passes: int = 1, seed: int | None = None
) -> float:
    """Return the unbiased minibatch CKA of `x` and `y`.

    Batches hold consecutive rows or, with a `seed`, rows that are shuffled anew for each of the
    `passes`.
    """
    x, y = _matrices(x, y, SMALLEST_BATCH)
    batches = deal_batches(len(x), batch_size, passes, seed)
    totals = summed(Cka().terms(_triangle(x[rows]), _triangle(y[rows])) for rows in batches)
    return _defined(Cka().scores(*totals).item())


def same_class_share(x: Any, labels: Any) -> float:
    """Return the share of a layer's CKA with itself that comes from same-class pairs of samples."""
    x, column = _matrices(x, labels, 2)
    if column.shape[1] != 1:
        raise RobustlensError("Labels must be one class index per sample.")
    triangle, classes = _triangle(x), np.unique(column[:, 0], return_inverse=True)[1]
    share = SameClassShare()
    return _defined(share.scores(*share.terms(triangle, triangle, classes)).item())


def cca(x: Any, y: Any) -> float:
    """Return the mean canonical correlation of `x` and `y`.

    It needs many more samples than features.
    """
    return _subspace_score(x, y, Cca())


def svcca(
    x: Any, y: Any, components: int = SVCCA_COMPONENTS, variance: float | None = None
) -> float:
    """Return the mean canonical correlation of the leading principal components of `x` and `y`.

    Each side keeps its top `components` or, if `variance` is given, enough components to explain
    that share of its variance.
    """
    return _subspace_score(x, y, Svcca(components, variance))


def pwcca(x: Any, y: Any) -> float:
    """Return the projection-weighted mean canonical correlation of `x` and `y`.

    Each correlation is weighted by how much of the side with fewer features its canonical variate
    accounts for.
    """
    return _subspace_score(x, y, Pwcca())


def procrustes(x: Any, y: Any) -> float:
    """Return the orthogonal Procrustes similarity 2 - d, which runs from 0 to 2.

    Here d is the squared distance between `x` and `y` after the best rotation or reflection, once
    each is centred and scaled to a Frobenius norm of 1.
    """
    return _subspace_score(x, y, Procrustes())


def _subspace_score(x: Any, y: Any, measure: OverFeatures) -> float:
    first, second = map(measure.prepare, _matrices(x, y, 2))
    return _defined(measure.scores([first], [second]).item(), stacklevel=4)


def _cka_in_feature_space(x: Floats, y: Floats, debiased: bool) -> float:
    """Return CKA without any samples-by-samples matrix, by using tr(KL) = |X'Y|^2."""
    samples = len(x)

    def hsic(a: Floats, b: Floats) -> float:
        trace = float(np.square(a.T @ b).sum())
        if not debiased:
            return trace
        k, l = np.square(a).sum(1), np.square(b).sum(1)  # noqa: E741
        value = trace + float(k.sum() * l.sum() / (samples - 1) - samples * k @ l) / (samples - 2)
        return 0.0 if a is b and value <= DEGENERATE * float(k @ l) else value

    x, y = _centred(x), _centred(y)
    scale = math.sqrt(hsic(x, x) * hsic(y, y))
    return hsic(x, y) / scale if scale else math.nan


def _centred(features: Floats) -> Floats:
    """Centre the features in float64 and scale them to norm 1.

    Features that are constant to within rounding become all zero.
    """
    centred: Floats = features.astype(np.float64) - features[0]
    centred -= centred.mean(0)
    norm = np.linalg.norm(centred)
    noise = ROUNDING * np.finfo(features.dtype).eps * np.linalg.norm(features.astype(np.float64))
    return centred / norm if norm > noise else np.zeros_like(centred)


def _triangle(features: Floats) -> Floats:
    return triangle_of(features)[None]


def _matrices(x: Any, y: Any, fewest_samples: int) -> tuple[Floats, Floats]:
    """Convert both sides to matrices, and check that they have the same number of samples."""
    first, second = _matrix(x), _matrix(y)
    if len(first) != len(second) or len(first) < fewest_samples:
        raise RobustlensError(
            f"Both sides need the same samples as rows, at least {fewest_samples} of them; "
            f"got {len(first)} and {len(second)}."
        )
    return first, second


def _matrix(values: Any) -> Floats:
    """Convert an array or a tensor to a finite float matrix (samples, features)."""
    if hasattr(values, "detach"):  # a tensor, which may be on a GPU or in bfloat16
        values = values.detach().cpu()
        values = values.float() if values.element_size() < 4 else values
    array = np.atleast_1d(np.asarray(values))
    if not (array.size and np.isfinite(array).all()):
        raise RobustlensError("The activations are empty, or hold NaN or infinite values.")
    dtype = np.float32 if array.dtype == np.float32 else np.float64
    return array.reshape(len(array), -1).astype(dtype, copy=False)


def _defined(score: float, stacklevel: int = 3) -> float:
    """Return `score`, with a warning if it is NaN."""
    if math.isnan(score):
        message = "Similarity is undefined, since one side is constant over the samples."
        warnings.warn(message, stacklevel=stacklevel)
    return score

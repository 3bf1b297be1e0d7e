"""Compares many models under one measure, and tests whether two of the scores really differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustlens.errors import RobustlensError
from robustlens.runtime.hardware.memory import require_memory
from robustlens.similarity import MeasureKind
from robustlens.similarity.base import Labels, Measure, OverBatches
from robustlens.similarity.geometry import Geometry
from robustlens.similarity.gram import Floats
from robustlens.similarity.uncertainty import Uncertain

GROUPS = 20  # the number of groups of images that the jackknife leaves out in turn
FEWEST_IMAGES = 2 * GROUPS


class Closer(NamedTuple):
    """Says how much more alike the first pair is than the second, with a 95% confidence interval.

    `difference` is positive if the first pair is more alike, even if the measure is a distance.
    """

    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class Representations:
    """Holds one layer from each of several models, and the measure that compares them.

    Each layer has a row for every image. A measure that sums over batches takes all the images as a
    single batch.
    """

    kind: MeasureKind
    measure: Measure
    layers: Sequence[Any]  # each a `Geometry`, if that is enough for the measure, or else features
    images: int
    labels: Labels = None

    @classmethod
    def of(
        cls, kind: MeasureKind, measure: Measure, features: Sequence[Floats], labels: Labels = None
    ) -> "Representations":
        """Hold the layers as features or as Gram matrices, whichever suits the measure."""
        images, width = len(features[0]), max(layer.shape[1] for layer in features)
        # With more images than features, CKA is cheaper without the images' Gram matrices.
        is_narrow = hasattr(measure, "terms_of_features") and width < images
        needs_activations = kind.features is not None
        if needs_activations or is_narrow:
            return cls(kind, measure, features, images, labels)
        # For each pair of images, a model's triangle takes 4 bytes, and three whole float64
        # matrices of scratch take 24.
        what = f"The Gram matrices of {images:,} images"
        require_memory((4 * len(features) + 24) * images**2, what, "Use fewer images, or CKA.")
        return cls(kind, measure, list(map(Geometry.of, features)), images, labels)

    def scores(self, left: Sequence[int], right: Sequence[int]) -> tuple[Floats, Floats | None]:
        """Score the layers at the indices `left` against the layers at the indices `right`.

        Return the matrix of scores, and its baseline if the measure needs one.
        """
        sides = self._prepared(left, right, None)
        values, measure = self._scores(*sides, None), self.measure
        if isinstance(measure, OverBatches) or not self.kind.needs_baseline:
            return values, None
        return values, measure.baseline(*sides, self.images)

    def closer(self, anchor: int, first: int, second: int) -> Closer:
        """Estimate how much closer the layer `anchor` is to `first` than to `second`.

        The jackknife leaves the same images out of both scores, so their errors largely cancel.
        """
        from scipy.stats import t

        if self.images < FEWEST_IMAGES:
            raise RobustlensError(
                f"An interval needs at least {FEWEST_IMAGES} images, and there are {self.images}."
            )

        def difference(rows: NDArray[np.intp] | None) -> Floats:
            ((near, far),) = self._scores(*self._prepared([anchor], [first, second], rows), rows)
            return np.asarray(far - near if self.kind.is_distance else near - far)

        groups = np.random.RandomState(0).permutation(self.images) % GROUPS
        left_out = [difference(np.flatnonzero(groups != group)) for group in range(GROUPS)]
        estimate = Uncertain.jackknife(difference(None), np.stack(left_out))
        margin = t.ppf(0.975, estimate.freedom) * np.linalg.norm(estimate.deviations)
        return Closer(*(float(estimate.value + side * margin) for side in (0, -1, 1)))

    def _prepared(
        self, left: Sequence[int], right: Sequence[int], rows: NDArray[np.intp] | None
    ) -> tuple[list[Any], list[Any]]:
        """Prepare the layers of both sides, from the images at `rows` or else from all images."""

        def prepared(layer: Any) -> Any:
            if isinstance(layer, Geometry):
                return layer if rows is None else layer.of_rows(rows)
            features = layer if rows is None else layer[rows]
            return (
                features
                if isinstance(self.measure, OverBatches)
                else self.measure.prepare(features)
            )

        ready = {number: prepared(self.layers[number]) for number in {*left, *right}}
        return [ready[number] for number in left], [ready[number] for number in right]

    def _scores(self, left: list[Any], right: list[Any], rows: NDArray[np.intp] | None) -> Floats:
        if not isinstance(self.measure, OverBatches):
            return self.measure.scores(left, right)
        if hasattr(self.measure, "terms_of_features") and not isinstance(left[0], Geometry):
            return self.measure.scores(*self.measure.terms_of_features(left, right))
        first, second = (np.stack([layer.triangle for layer in side]) for side in (left, right))
        labels = self.labels if self.labels is None or rows is None else self.labels[rows]
        return self.measure.scores(*self.measure.terms(first, second, labels))

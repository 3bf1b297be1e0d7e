"""Defines the base classes of measures, which score each left layer against each right layer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from robustlens.similarity.geometry import Geometry
from robustlens.similarity.gram import Floats, triangle_of

Terms = tuple[Floats, ...]
Labels = NDArray[np.int64] | None


class OverBatches(ABC):
    """Computes a measure from sums over batches, and so needs only their Gram triangles."""

    @abstractmethod
    def terms(self, left: Floats, right: Floats, labels: Labels) -> Terms:
        """Return one batch's terms of the sums. Each side has a triangle for each of its layers."""

    @abstractmethod
    def scores(self, *totals: Floats) -> Floats:
        """Return the scores (left layers, right layers) from the terms summed over batches."""


class OverFeatures(ABC):
    """Computes a measure from the activations of all images at once."""

    # Whether the measure's value on a quarter of the images is close to its value on all of them.
    # If so, the spread between the four quarters estimates the sampling error.
    has_error_from_quarters: ClassVar[bool] = False

    @abstractmethod
    def prepare(self, features: Floats) -> Any:
        """Do the work that a layer needs only once, however many layers it is compared with."""

    @abstractmethod
    def scores(self, left: Sequence[Any], right: Sequence[Any]) -> Floats:
        """Return the scores (left layers, right layers) of layers that have been prepared."""

    def reordered(self, prepared: Any, rows: NDArray[np.intp]) -> Any:
        """Return the prepared layer with its images in the order of `rows`."""
        return None if prepared is None else prepared[rows]

    def baseline(self, left: Sequence[Any], right: Sequence[Any], images: int) -> Floats:
        """Return what unrelated layers would score, by shuffling the right side's images."""
        rows = np.random.RandomState(0).permutation(images)
        return self.scores(left, [self.reordered(layer, rows) for layer in right])


@dataclass(frozen=True)
class OverGrams(OverFeatures):
    """Makes a measure from a plain function of two layers' Gram matrices over all images."""

    function: Callable[[Geometry, Geometry], float]

    def prepare(self, features: Floats) -> Geometry:
        return Geometry.of(features)

    def scores(self, left: Sequence[Geometry], right: Sequence[Geometry]) -> Floats:
        def score(x: Geometry, y: Geometry) -> float:
            return self.function(x, y) if x.is_defined and y.is_defined else np.nan

        return np.array([[score(x, y) for y in right] for x in left])

    def reordered(self, prepared: Geometry, rows: NDArray[np.intp]) -> Geometry:
        return prepared.shuffled(rows)


Measure = OverBatches | OverFeatures


@dataclass(frozen=True)
class PairByPair(OverFeatures):
    """Makes a measure from a plain function of two layers' activations.

    A layer that is constant or not finite gets NaN, and the function is not called on it.
    """

    function: Callable[[Floats, Floats], float]

    def prepare(self, features: Floats) -> Floats | None:
        if not (np.isfinite(features).all() and triangle_of(features).any()):
            return None
        return features

    def scores(self, left: Sequence[Floats | None], right: Sequence[Floats | None]) -> Floats:
        def score(x: Floats | None, y: Floats | None) -> float:
            if x is None or y is None:
                return np.nan
            # The function gets copies, since it may change its arguments in place.
            return float(self.function(x.astype(np.float64), y.astype(np.float64)))

        return np.array([[score(x, y) for y in right] for x in left])


def undefined_taps(
    values: Floats, rows: Sequence[str], columns: Sequence[str], sides: tuple[str, str]
) -> tuple[str, ...]:
    """Return names, such as "model_a relu", for the rows and columns that are entirely NaN."""
    return tuple(
        f"{side} {name}"
        for side, names, lines in zip(sides, (rows, columns), (values, values.T), strict=True)
        for name, line in zip(names, lines, strict=True)
        if np.isnan(line).all()
    )


def summed(batches: Iterable[Terms]) -> Terms:
    """Add up each term over all batches."""
    return reduce(lambda total, terms: tuple(map(np.add, total, terms)), batches)

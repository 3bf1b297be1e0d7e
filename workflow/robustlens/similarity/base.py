"""The ways in which a measure scores every layer of one side against every layer of another."""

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
    """A function of sums over batches, which needs only each batch's Gram triangles."""

    @abstractmethod
    def terms(self, left: Floats, right: Floats, labels: Labels) -> Terms:
        """Of one batch. Each side has one triangle for each of its layers."""

    @abstractmethod
    def scores(self, *totals: Floats) -> Floats: ...


class OverFeatures(ABC):
    """A function of the activations of all images at once."""

    # Whether its value on a quarter of the images is near enough to give its sampling error.
    holds_on_quarters: ClassVar[bool] = False

    @abstractmethod
    def prepare(self, features: Floats) -> Any:
        """The work that one layer needs once, however many it is compared with."""

    @abstractmethod
    def scores(self, left: Sequence[Any], right: Sequence[Any]) -> Floats: ...

    def reordered(self, prepared: Any, rows: NDArray[np.intp]) -> Any:
        """The prepared layer, with its images in the order of `rows`."""
        return None if prepared is None else prepared[rows]

    def baseline(self, left: Sequence[Any], right: Sequence[Any], images: int) -> Floats:
        """What no relation at all scores: the right side's images are shuffled."""
        rows = np.random.RandomState(0).permutation(images)
        return self.scores(left, [self.reordered(one, rows) for one in right])


@dataclass(frozen=True)
class OverGrams(OverFeatures):
    """A plain function of two layers' Gram matrices over all images."""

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
    """A plain function of two layers. One that is constant or not finite gets NaN, uncalled."""

    function: Callable[[Floats, Floats], float]

    def prepare(self, features: Floats) -> Floats | None:
        if not (np.isfinite(features).all() and triangle_of(features).any()):
            return None
        return features

    def scores(self, left: Sequence[Floats | None], right: Sequence[Floats | None]) -> Floats:
        def score(x: Floats | None, y: Floats | None) -> float:
            if x is None or y is None:
                return np.nan
            # These are copies, since the function may change them in place.
            return float(self.function(x.astype(np.float64), y.astype(np.float64)))

        return np.array([[score(x, y) for y in right] for x in left])


def undefined_taps(
    values: Floats, rows: Sequence[str], columns: Sequence[str], sides: tuple[str, str]
) -> tuple[str, ...]:
    """Names such as "model_a relu", of the rows and columns that hold no number."""
    return tuple(
        f"{side} {name}"
        for side, names, lines in zip(sides, (rows, columns), (values, values.T), strict=True)
        for name, line in zip(names, lines, strict=True)
        if np.isnan(line).all()
    )


def summed(batches: Iterable[Terms]) -> Terms:
    return reduce(lambda total, terms: tuple(map(np.add, total, terms)), batches)

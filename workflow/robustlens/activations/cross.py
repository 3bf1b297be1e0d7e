"""Every tap of one side against every tap of another.

This is the one computation behind `robustlens.compare`, the command and the stage. They differ in
their `Sides`: networks that run as they are read (live.py), or stores.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, starmap
from typing import Protocol

import numpy as np

from robustlens.activations.store import Store
from robustlens.similarity.base import Labels, Measure, OverBatches, OverFeatures, summed
from robustlens.similarity.gram import Floats
from robustlens.similarity.uncertainty import Uncertain

SMALLEST_QUARTER = 128  # images


class Sides(Protocol):
    @property
    def images(self) -> int: ...

    @property
    def passes(self) -> int: ...

    def triangles(self) -> Iterable[tuple[Floats, Floats, Labels]]:
        """For each batch, a row for each tap of the left and of the right side, and the labels."""

    def features(self) -> Sequence[Iterable[Floats]]:
        """For each side, each tap's (images, features). Two equal sides come as one."""


def compare_sides(sides: Sides, measure: Measure, with_error: bool = True) -> Uncertain:
    if isinstance(measure, OverBatches):
        return _over_batches(sides, measure, with_error)
    values = _over_features(sides, measure, slice(None))
    if not (with_error and measure.holds_on_quarters and sides.images >= 4 * SMALLEST_QUARTER):
        return Uncertain.unknown(values)
    quarters = [_over_features(sides, measure, slice(first, None, 4)) for first in range(4)]
    return Uncertain.from_parts(values, np.stack(quarters))


def _over_batches(sides: Sides, measure: OverBatches, with_error: bool) -> Uncertain:
    terms = starmap(measure.terms, sides.triangles())
    if not with_error:
        return Uncertain.unknown(measure.scores(*summed(terms)))
    batches = list(terms)
    values = measure.scores(*(totals := summed(batches)))
    if len(batches) == sides.passes:
        return Uncertain.unknown(values)
    left_out = [measure.scores(*map(np.subtract, totals, batch)) for batch in batches]
    return Uncertain.jackknife(values, np.stack(left_out), sides.passes)


def _over_features(sides: Sides, measure: OverFeatures, images: slice) -> Floats:
    prepared = [[measure.prepare(layer[images]) for layer in side] for side in sides.features()]
    return measure.scores(prepared[0], prepared[-1])


class StoredSides:
    """A side's taps are those of its stores in turn. One list given twice is read once."""

    def __init__(self, left: Sequence[Store], right: Sequence[Store]) -> None:
        self._sides, self._first = [left] if right is left else [left, right], left[0]
        for store in chain(left[1:], right):
            self._first.require_same_samples(store)
        self.images = len(self._first.labels)
        self.passes = sum(map(len, self._first.batches)) // self.images

    def triangles(self) -> Iterator[tuple[Floats, Floats, Labels]]:
        for batch, positions in enumerate(self._first.batches):
            rows = [np.concatenate([one.triangles(batch) for one in side]) for side in self._sides]
            yield rows[0], rows[-1], self._first.labels[positions]

    def features(self) -> list[Iterable[Floats]]:
        return [chain.from_iterable(map(Store.features, side)) for side in self._sides]

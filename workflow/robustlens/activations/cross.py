"""Every tap of one side against every tap of another.

This is the one computation behind `robustlens.compare`, the command and the stage. They differ in
their `Sides`: networks that run as they are read (live.py), or stores.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, starmap
from typing import Any, NamedTuple, Protocol

import numpy as np

from robustlens.activations.store import Store
from robustlens.errors import RobustlensError
from robustlens.similarity import MEASURES
from robustlens.similarity.base import Labels, Measure, OverBatches, OverFeatures, OverGrams, summed
from robustlens.similarity.geometry import Geometry
from robustlens.similarity.gram import Floats
from robustlens.similarity.many_models import Representations
from robustlens.similarity.uncertainty import Uncertain
from robustlens.specs import Extraction, ModelComparison
from robustlens.storage import open_hdf5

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

    def geometries(self) -> Sequence[Sequence[Geometry]]:
        """The same, as Gram matrices of all images."""


class Compared(NamedTuple):
    similarity: Uncertain
    baseline: Floats | None = None


def compare_sides(
    sides: Sides, measure: Measure, with_baseline: bool = False, with_error: bool = True
) -> Compared:
    if isinstance(measure, OverBatches):
        return Compared(_over_batches(sides, measure, with_error))
    left, right = _prepared(sides, measure, slice(None))
    values = measure.scores(left, right)
    baseline = measure.baseline(left, right, sides.images) if with_baseline else None
    del left, right
    if not (with_error and measure.holds_on_quarters and sides.images >= 4 * SMALLEST_QUARTER):
        return Compared(Uncertain.unknown(values), baseline)
    parts = (_prepared(sides, measure, slice(first, None, 4)) for first in range(4))
    quarters = np.stack(list(starmap(measure.scores, parts)))
    return Compared(Uncertain.from_parts(values, quarters), baseline)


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


def _prepared(sides: Sides, measure: OverFeatures, images: slice) -> tuple[Any, Any]:
    prepared = (
        sides.geometries()
        if isinstance(measure, OverGrams)
        else [[measure.prepare(layer[images]) for layer in side] for side in sides.features()]
    )
    return prepared[0], prepared[-1]


class StoredSides:
    """A side's taps are those of its stores in turn. One list given twice is read once."""

    def __init__(
        self, left: Sequence[Store], right: Sequence[Store], same_pixels: bool = True
    ) -> None:
        """Unless `same_pixels`, each model has cropped the same images in its own way."""
        self._sides, self._first = [left] if right is left else [left, right], left[0]
        for store in chain(left[1:], right):
            self._first.require_same_samples(store, same_pixels)
        self.images = len(self._first.labels)
        self.passes = sum(map(len, self._first.batches)) // self.images

    def triangles(self) -> Iterator[tuple[Floats, Floats, Labels]]:
        for batch, positions in enumerate(self._first.batches):
            rows = [np.concatenate([one.triangles(batch) for one in side]) for side in self._sides]
            yield rows[0], rows[-1], self._first.labels[positions]

    def features(self) -> list[Iterable[Floats]]:
        return [chain.from_iterable(map(Store.features, side)) for side in self._sides]

    def geometries(self) -> list[list[Geometry]]:
        return [[layer for store in side for layer in store.geometries()] for side in self._sides]


def stored_sides(
    left: Sequence[Store], right: Sequence[Store], specs: Sequence[Extraction]
) -> StoredSides:
    datasets = [one.model.dataset for one in specs]
    is_recropped = (
        len({one.pictures for one in datasets}) == 1 < len({one.path for one in datasets})
    )
    return StoredSides(left, right, same_pixels=not is_recropped)


def read_representations(spec: ModelComparison) -> tuple[Representations, tuple[str, ...]]:
    """And how each was pooled."""
    with ExitStack() as files:
        stores = [Store(files.enter_context(open_hdf5(one.path))) for one in spec.stores]
        for store, origin in zip(stores, spec.stores, strict=True):
            if store.taps[1:]:
                raise RobustlensError(
                    f"`layer` chooses {len(store.taps)} layers of {origin.model.folder.name}. "
                    f"Choose one, such as '{store.taps[-1].layer}'."
                )
        (features,), kind = (
            stored_sides(stores, stores, spec.stores).features(),
            MEASURES[spec.metric],
        )
        measure = kind.make(**json.loads(spec.settings))
        found = Representations.of(kind, measure, list(features), stores[0].labels)
    return found, tuple(kind.pooling(store.pool) for store in stores)

"""Compares every tap (layer output) of one side with every tap of the other side.

`robustlens.compare`, the command and the pipeline stage all use this computation. They differ only
in their `Sides`, which either run the networks on demand (live.py) or read stores.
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
    """Supplies the activations of both sides of a comparison, in the form that a measure needs."""

    @property
    def images(self) -> int:
        """Return the number of images."""

    @property
    def passes(self) -> int:
        """Return how many times the batches go over all the images."""

    def triangles(self) -> Iterable[tuple[Floats, Floats, Labels]]:
        """Yield each batch's left Gram triangles, right Gram triangles and labels.

        Each side's array has a row for each of its taps.
        """

    def features(self) -> Sequence[Iterable[Floats]]:
        """Return each side's activations, as an array (images, features) for each tap.

        If a side is compared with itself, it is returned only once.
        """

    def geometries(self) -> Sequence[Sequence[Geometry]]:
        """Return the taps as `features` does, but each as the Gram matrix of all images."""


class Compared(NamedTuple):
    """Holds a matrix of similarities with its sampling error, and any shuffled baseline."""

    similarity: Uncertain
    baseline: Floats | None = None


def compare_sides(
    sides: Sides, measure: Measure, with_baseline: bool = False, with_error: bool = True
) -> Compared:
    """Score every left tap against every right tap.

    `with_error` also estimates the sampling error where the measure allows it: by a jackknife over
    batches, or else from the spread between four quarters of the images.
    """
    if isinstance(measure, OverBatches):
        return Compared(_over_batches(sides, measure, with_error))
    left, right = _prepared(sides, measure, slice(None))
    values = measure.scores(left, right)
    baseline = measure.baseline(left, right, sides.images) if with_baseline else None
    del left, right
    if not (
        with_error and measure.has_error_from_quarters and sides.images >= 4 * SMALLEST_QUARTER
    ):
        return Compared(Uncertain.unknown(values), baseline)
    parts = (_prepared(sides, measure, slice(first, None, 4)) for first in range(4))
    quarters = np.stack(list(starmap(measure.scores, parts)))
    return Compared(Uncertain.from_parts(values, quarters), baseline)


def _over_batches(sides: Sides, measure: OverBatches, with_error: bool) -> Uncertain:
    """Sum a measure over batches, and estimate its error by leaving out each batch in turn."""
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
    """Return the left and the right taps, prepared for `measure`."""
    prepared = (
        sides.geometries()
        if isinstance(measure, OverGrams)
        else [[measure.prepare(layer[images]) for layer in side] for side in sides.features()]
    )
    return prepared[0], prepared[-1]


class StoredSides:
    """Reads the `Sides` of a comparison from stores.

    A side's taps are those of each of its stores in turn. If `left` and `right` are the same list,
    it is read only once.
    """

    def __init__(
        self, left: Sequence[Store], right: Sequence[Store], same_pixels: bool = True
    ) -> None:
        """Check that all stores hold the same images, in the same batches.

        Pass `same_pixels=False` if each model has cropped those images in its own way.
        """
        self._sides, self._first = [left] if right is left else [left, right], left[0]
        for store in chain(left[1:], right):
            self._first.require_same_samples(store, same_pixels)
        self.images = len(self._first.labels)
        self.passes = sum(map(len, self._first.batches)) // self.images

    def triangles(self) -> Iterator[tuple[Floats, Floats, Labels]]:
        for batch, positions in enumerate(self._first.batches):
            rows = [
                np.concatenate([store.triangles(batch) for store in side]) for side in self._sides
            ]
            yield rows[0], rows[-1], self._first.labels[positions]

    def features(self) -> list[Iterable[Floats]]:
        return [chain.from_iterable(map(Store.features, side)) for side in self._sides]

    def geometries(self) -> list[list[Geometry]]:
        return [[layer for store in side for layer in store.geometries()] for side in self._sides]


def stored_sides(
    left: Sequence[Store], right: Sequence[Store], specs: Sequence[Extraction]
) -> StoredSides:
    """Return the two sides. Their pixels may differ if `specs` use crops of the same images."""
    datasets = [spec.model.dataset for spec in specs]
    is_recropped = (
        len({data.pictures for data in datasets}) == 1 < len({data.path for data in datasets})
    )
    return StoredSides(left, right, same_pixels=not is_recropped)


def read_representations(spec: ModelComparison) -> tuple[Representations, tuple[str, ...]]:
    """Read one layer of each model from its store, and return the layers and their poolings."""
    with ExitStack() as files:
        stores = [Store(files.enter_context(open_hdf5(store.path))) for store in spec.stores]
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
        representations = Representations.of(kind, measure, list(features), stores[0].labels)
    return representations, tuple(kind.pooling(store.pool) for store in stores)

"""Every tap of some stores against every tap of others."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, starmap

import numpy as np

from robustlens.activations.store import Store
from robustlens.similarity import alignment
from robustlens.similarity.gram import Floats
from robustlens.similarity.subspaces import Subspace, decompose, layer_scores
from robustlens.similarity.uncertainty import Uncertain

QUARTERED = ("svcca", "procrustes")  # repeated on each quarter of the images, for their error
SMALLEST_QUARTER = 128


def compare_stores(left: Sequence[Store], right: Sequence[Store], metric: str) -> Uncertain:
    """Rows are the taps of `left`, store after store. Pass one list twice to read it once."""
    for store in chain(left[1:], right):
        left[0].require_same_samples(store)
    pairs, first = _triangle_pairs(left, right), left[0]
    if metric == "cka":
        return _over_batches(alignment.cka_from, list(starmap(alignment.cka_terms, pairs)), first)
    if metric == "same-class":
        terms = [
            alignment.class_share_terms(*pair, first.labels[positions])
            for pair, positions in zip(pairs, first.batches, strict=True)
        ]
        return _over_batches(alignment.class_share_from, terms, first)

    def scores(images: slice) -> Floats:
        rows = _subspaces(left, metric, images)
        columns = rows if right is left else _subspaces(right, metric, images)
        return layer_scores(rows, columns, metric)

    values = scores(slice(None))
    if metric not in QUARTERED or len(first.labels) < 4 * SMALLEST_QUARTER:
        return Uncertain.unknown(values)
    return Uncertain.from_parts(values, np.stack([scores(slice(n, None, 4)) for n in range(4)]))


def _over_batches(
    score: Callable[..., Floats], batches: list[alignment.Terms], store: Store
) -> Uncertain:
    totals, passes = alignment.summed(batches), sum(map(len, store.batches)) // len(store.labels)
    if len(batches) == passes:
        return Uncertain.unknown(score(*totals))
    left_out = np.stack([score(*map(np.subtract, totals, terms)) for terms in batches])
    return Uncertain.jackknife(score(*totals), left_out, passes)


def _triangle_pairs(
    left: Sequence[Store], right: Sequence[Store]
) -> Iterator[tuple[Floats, Floats]]:
    for batch in range(len(left[0].batches)):
        rows = np.concatenate([store.triangles(batch) for store in left])
        if right is left:
            yield rows, rows
        else:
            yield rows, np.concatenate([store.triangles(batch) for store in right])


def _subspaces(stores: Sequence[Store], metric: str, images: slice) -> list[Subspace]:
    return decompose((layer[images] for store in stores for layer in store.features()), metric)

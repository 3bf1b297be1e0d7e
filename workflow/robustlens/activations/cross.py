"""Every tap of some stores against every tap of others."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

from robustlens.activations.store import Store
from robustlens.similarity.alignment import layer_cka, layer_class_share
from robustlens.similarity.gram import Floats
from robustlens.similarity.subspaces import Subspace, decompose, layer_scores


def compare_stores(left: Sequence[Store], right: Sequence[Store], metric: str) -> Floats:
    """Rows are the taps of `left`, store after store. Pass one list twice to read it once."""
    for store in chain(left[1:], right):
        left[0].require_same_samples(store)
    if metric == "cka":
        return layer_cka(_triangle_pairs(left, right))
    if metric == "same-class":
        labels = (left[0].labels[positions] for positions in left[0].batches)
        pairs = zip(_triangle_pairs(left, right), labels, strict=True)
        return layer_class_share((*pair, batch_labels) for pair, batch_labels in pairs)
    rows = _subspaces(left, metric)
    return layer_scores(rows, rows if right is left else _subspaces(right, metric), metric)


def _triangle_pairs(
    left: Sequence[Store], right: Sequence[Store]
) -> Iterator[tuple[Floats, Floats]]:
    for batch in range(len(left[0].batches)):
        rows = np.concatenate([store.triangles(batch) for store in left])
        if right is left:
            yield rows, rows
        else:
            yield rows, np.concatenate([store.triangles(batch) for store in right])


def _subspaces(stores: Sequence[Store], metric: str) -> list[Subspace]:
    return decompose(chain.from_iterable(store.features() for store in stores), metric)

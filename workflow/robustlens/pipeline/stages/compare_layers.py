"""A similarity matrix from activation stores."""

import json
from contextlib import ExitStack

from robustlens.activations.cross import StoredSides, compare_sides
from robustlens.activations.matrices import write_matrix
from robustlens.activations.store import Store
from robustlens.runtime.progress import logger
from robustlens.similarity import MEASURES
from robustlens.similarity.base import undefined_taps
from robustlens.specs import Comparison, Extraction
from robustlens.storage import create_hdf5, open_hdf5


def run(spec: Comparison) -> None:
    with ExitStack() as files:

        def opened(side: tuple[Extraction, ...]) -> list[Store]:
            return [Store(files.enter_context(open_hdf5(one.path)), spec.layers) for one in side]

        left = opened(spec.left)
        right = left if spec.right == spec.left else opened(spec.right)
        measure = MEASURES.find(spec.metric).make(**json.loads(spec.settings))
        found = compare_sides(StoredSides(left, right), measure)
        with create_hdf5(spec.path, spec.to_json()) as file:
            write_matrix(file, found, left, right, spec.metric)
    names = ([tap.layer for store in side for tap in store.taps] for side in (left, right))
    if undefined := undefined_taps(found.value, next(names), next(names), ("row", "column")):
        logger.warning("%s: undefined, being constant: %s", spec.path, ", ".join(undefined))

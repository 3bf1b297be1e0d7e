"""Computes a similarity matrix from activation stores."""

import json
from contextlib import ExitStack

from robustlens.activations.cross import compare_sides, read_representations, stored_sides
from robustlens.activations.matrices import write_matrix
from robustlens.activations.store import Store
from robustlens.runtime.progress import logger
from robustlens.similarity import MEASURES
from robustlens.similarity.base import undefined_taps
from robustlens.specs import Comparison, Extraction, ModelComparison
from robustlens.storage import create_hdf5, open_hdf5


def run(spec: Comparison | ModelComparison) -> None:
    """Compare the spec's layers, or its models, and store the matrix of their similarities."""
    if isinstance(spec, ModelComparison):
        _compare_models(spec)
        return
    with ExitStack() as files:

        def opened(side: tuple[Extraction, ...]) -> list[Store]:
            return [
                Store(files.enter_context(open_hdf5(extraction.path)), spec.layers)
                for extraction in side
            ]

        left = opened(spec.left)
        right = left if spec.right == spec.left else opened(spec.right)
        kind, sides = MEASURES.find(spec.metric), stored_sides(left, right, spec.left + spec.right)
        matrix, baseline = compare_sides(
            sides, kind.make(**json.loads(spec.settings)), kind.needs_baseline
        )
        with create_hdf5(spec.path, spec.to_json()) as file:
            write_matrix(file, matrix, left, right, spec.metric, baseline)
    names = ([tap.layer for store in side for tap in store.taps] for side in (left, right))
    if undefined := undefined_taps(matrix.value, next(names), next(names), ("row", "column")):
        logger.warning(
            "%s: no value for these constant layers: %s", spec.path, ", ".join(undefined)
        )


def _compare_models(spec: ModelComparison) -> None:
    """Compare the one stored layer of each model with that of every other model."""
    representations, pools = read_representations(spec)
    values, baseline = representations.scores(range(len(pools)), range(len(pools)))
    with create_hdf5(spec.path, spec.to_json()) as file:
        file.update(
            values=values, closer=[representations.closer(*triple) for triple in spec.closer]
        )
        file.update({} if baseline is None else {"baseline": baseline})
        file.attrs.update(metric=spec.metric, images=representations.images, pools=pools)

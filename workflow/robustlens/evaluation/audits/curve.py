"""Finds each image's least fooling distance, without running the rest of an audit."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from torch import nn

from robustlens.attacks.distance.least_distance import least_distances
from robustlens.attacks.masking.detection import check_gradient, check_has_gradient
from robustlens.attacks.search.victim import Victim
from robustlens.attacks.threats.norms import NORMS
from robustlens.datasets.batching import ImageSource
from robustlens.evaluation.pools import pools_for
from robustlens.models.fast_copies.choosing import FastCopies
from robustlens.models.fast_copies.streamlining import is_plain
from robustlens.runtime.reading.checks import check_batch_independence, check_not_random

TARGETS = 2  # target classes that are searched for each image


def distance_batches(
    model: nn.Module, source: ImageSource, norm: str, steps: int, seed: int, batch_size: int | None
) -> Iterator[NDArray[np.float64]]:
    """Yield the least perturbation size that fools each image, pool by pool.

    Like an attack, this function refuses a model that is randomised or whose gradient is useless.
    """
    fast_copies = FastCopies(model, batch_size)
    for pool in pools_for(model, source, seed, batch_size):
        with fast_copies.classifying(pool.images, pool.labels) as task:
            images, labels = task.images, task.labels
            if not is_plain(model):
                check_not_random(model, images)
                check_batch_independence(model, images)
                check_has_gradient(model, images)
                logits = Victim(model, fast_copies.of(model)).exact_logits(images)
                for rows in pool.batches:
                    batch = images[rows], images[rows], labels[rows], logits[rows]
                    check_gradient(model, *batch, is_random=False)
            victim = Victim(model, fast_copies.fastest(images, may_round=True))
            effort = steps, TARGETS, pool.generators()
            distances = least_distances(victim, images, labels, NORMS[norm], *effort)
        yield distances.double().cpu().numpy()

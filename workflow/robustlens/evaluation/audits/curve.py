"""Least fooling distances alone, without the rest of an audit."""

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
from robustlens.runtime.reading.checks import check_answers_alone, check_not_random

TARGETS = 2


def distance_batches(
    model: nn.Module, source: ImageSource, norm: str, steps: int, seed: int, batch_size: int | None
) -> Iterator[NDArray[np.float64]]:
    """As an attack does, this refuses a model whose gradient is of no use."""
    forms = FastCopies(model, batch_size)
    for pool in pools_for(model, source, seed, batch_size):
        with forms.classifying(pool.images, pool.labels) as task:
            images, labels = task.images, task.labels
            if not is_plain(model):
                check_not_random(model, images)
                check_answers_alone(model, images)
                check_has_gradient(model, images)
                logits = Victim(model, forms.of(model)).exact_logits(images)
                for rows in pool.batches:
                    batch = images[rows], images[rows], labels[rows], logits[rows]
                    check_gradient(model, *batch, is_random=False)
            victim = Victim(model, forms.fastest(images, may_round=True))
            effort = steps, TARGETS, pool.generators()
            distances = least_distances(victim, images, labels, NORMS[norm], *effort)
        yield distances.double().cpu().numpy()

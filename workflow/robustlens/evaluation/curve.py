"""Least fooling distances alone, without the rest of an audit."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from torch import Generator, nn

from robustlens.attacks.least_distance import least_distances
from robustlens.attacks.masking import check_gradient, check_has_gradient
from robustlens.attacks.norms import NORMS
from robustlens.attacks.victim import Victim
from robustlens.datasets.batching import ImageSource
from robustlens.evaluation.accuracy import seeded_batches
from robustlens.models.fast_forms import fastest_form
from robustlens.models.streamlining import is_plain
from robustlens.runtime.checks import check_answers_alone, check_not_random
from robustlens.runtime.classifier import classifying
from robustlens.runtime.modes import constant_weights

TARGETS = 2


def distance_batches(
    model: nn.Module, source: ImageSource, norm: str, steps: int, seed: int, batch_size: int | None
) -> Iterator[NDArray[np.float64]]:
    """As an attack does, this refuses a model whose gradient is of no use."""
    for images, labels, batch_seed in seeded_batches(source, seed, batch_size):
        with classifying(model, images, labels) as task, constant_weights(model):
            if not is_plain(model):
                check_not_random(model, task.images)
                check_answers_alone(model, task.images)
                check_has_gradient(model, task.images)
                check_gradient(model, task.images, task.images, task.labels, is_random=False)
            victim = Victim(model, fastest_form(model, task.images, may_round=True))
            generator = Generator().manual_seed(batch_seed)
            batch = task.images, task.labels, NORMS[norm]
            distances = least_distances(victim, *batch, steps, TARGETS, generator)
        yield distances.double().cpu().numpy()

"""How well the attack on one model fools another."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Generator, Tensor, nn

from robustlens.attacks import make
from robustlens.attacks.victim import Victim
from robustlens.datasets.batching import ImageSource
from robustlens.evaluation import EFFORTS, PGD_STEPS
from robustlens.evaluation.accuracy import seeded_batches
from robustlens.evaluation.diagnosis import Victims, diagnose
from robustlens.evaluation.records import Shares
from robustlens.runtime.checks import is_random
from robustlens.runtime.classifier import classifying
from robustlens.runtime.modes import constant_weights, seed_global_state

DRAWS = EFFORTS["quick"].draws


def transfer_batches(
    sources: Sequence[nn.Module],
    targets: Sequence[nn.Module],
    images: ImageSource,
    norm: str,
    eps: float,
    seed: int = 0,
    batch_size: int | None = None,
) -> Iterator[Shares]:
    """For each batch (sources, targets, N): whether a target is right when clean and under PGD.

    It is NaN where the source has no gradient, or takes other channels than the target.
    """
    attack, diagnoses = make(norm, eps=eps, steps=PGD_STEPS), {}
    for clean, labels, batch_seed in seeded_batches(images, seed, batch_size):
        shares = np.full((len(sources), len(targets), len(labels)), np.nan)
        for row, source in enumerate(sources):
            generator = Generator().manual_seed(batch_seed)
            with classifying(source, clean, labels) as task, constant_weights(source):
                seed_global_state(generator, task.images.device)
                if row not in diagnoses:
                    diagnoses[row] = diagnose(source, task, norm, eps)
                victims = Victims(source, task.images, diagnoses[row], DRAWS, hasty=False)
                if not (victim := victims.likeliest()):
                    continue
                found = attack.run(victim, task.images, task.labels, generator)
            for column, target in enumerate(targets):
                shares[row, column] = _share_right(target, clean, found, labels, generator)
        yield shares


def _share_right(
    model: nn.Module, clean: Tensor, found: Tensor, labels: Tensor, generator: Generator
) -> Shares:
    with classifying(model, clean, labels) as task:
        if task.images.shape != found.shape:
            return np.full(len(labels), np.nan)
        seed_global_state(generator, task.images.device)
        judge = Victim(model, draws=DRAWS if is_random(model, task.images) else 1)
        each = (judge.share_right(one.to(task.images), task.labels) for one in (task.images, found))
        return torch.minimum(*each).double().cpu().numpy()

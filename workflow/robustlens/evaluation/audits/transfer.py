"""How well the attack on one model fools another."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Generator, Tensor, nn

from robustlens.attacks import make
from robustlens.attacks.search.victim import Victim
from robustlens.datasets.batching import ImageSource
from robustlens.evaluation import EFFORTS, PGD_STEPS
from robustlens.evaluation.audits.diagnosis import Victims, diagnose
from robustlens.evaluation.audits.records import Shares
from robustlens.evaluation.pools import Pool, pools_for
from robustlens.models.fast_copies.choosing import FastCopies
from robustlens.runtime.modes import seed_global_state
from robustlens.runtime.reading.checks import is_random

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
    """For each pool (sources, targets, N): whether a target is right when clean and under PGD.

    It is NaN where the source has no gradient, or takes other channels than the target.
    """
    attack, diagnoses = make(norm, eps=eps, steps=PGD_STEPS, targets=0), {}
    attacked, tested = (
        [FastCopies(model, batch_size) for model in side] for side in (sources, targets)
    )
    for pool in pools_for(sources[0], images, seed, batch_size):
        shares = np.full((len(sources), len(targets), len(pool.labels)), np.nan)
        for row, source in enumerate(attacked):
            generators = pool.generators()
            with source.classifying(pool.images, pool.labels) as task:
                for generator in generators.generators:
                    seed_global_state(generator, task.images.device)
                if row not in diagnoses:
                    diagnoses[row] = diagnose(source.model, task, norm, eps)
                victims = Victims(source, task.images, diagnoses[row], DRAWS, hasty=False)
                if not (victim := victims.likeliest()):
                    continue
                found = attack.run(victim, task.images, task.labels, generators)
            for column, target in enumerate(tested):
                shares[row, column] = _share_right(target, pool, found, generators.generators[0])
        yield shares


def _share_right(forms: FastCopies, pool: Pool, found: Tensor, generator: Generator) -> Shares:
    model = forms.model
    with forms.classifying(pool.images, pool.labels) as task:
        if task.images.shape != found.shape:
            return np.full(len(pool.labels), np.nan)
        seed_global_state(generator, task.images.device)
        judge = Victim(model, forms.of(model), DRAWS if is_random(model, task.images) else 1)
        each = (judge.share_right(one.to(task.images), task.labels) for one in (task.images, found))
        return torch.minimum(*each).double().cpu().numpy()

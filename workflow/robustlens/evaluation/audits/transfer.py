"""Measures how well the adversarial images of one model fool another model."""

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
    """Yield whether each target withstands each source's PGD images, as (sources, targets, N).

    There is one array for each pool. A target must classify both the clean and the attacked image
    correctly. A randomised target gets the lower of its two shares of correct draws. The value is
    NaN where the source has no gradient, or takes different channels from the target.
    """
    attack, diagnoses = make(norm, eps=eps, steps=PGD_STEPS, targets=0), {}
    source_copies, target_copies = (
        [FastCopies(model, batch_size) for model in side] for side in (sources, targets)
    )
    for pool in pools_for(sources[0], images, seed, batch_size):
        shares = np.full((len(sources), len(targets), len(pool.labels)), np.nan)
        for row, source in enumerate(source_copies):
            generators = pool.generators()
            with source.classifying(pool.images, pool.labels) as task:
                for generator in generators.generators:
                    seed_global_state(generator, task.images.device)
                if row not in diagnoses:
                    diagnoses[row] = diagnose(source.model, task, norm, eps)
                victims = Victims(source, task.images, diagnoses[row], DRAWS, until_fooled=False)
                if not (victim := victims.preferred_victim()):
                    continue
                adversarial = attack.run(victim, task.images, task.labels, generators)
            for column, target in enumerate(target_copies):
                shares[row, column] = _share_right(
                    target, pool, adversarial, generators.generators[0]
                )
        yield shares


def _share_right(
    fast_copies: FastCopies, pool: Pool, adversarial: Tensor, generator: Generator
) -> Shares:
    model = fast_copies.model
    with fast_copies.classifying(pool.images, pool.labels) as task:
        if task.images.shape != adversarial.shape:
            return np.full(len(pool.labels), np.nan)
        seed_global_state(generator, task.images.device)
        judge = Victim(model, fast_copies.of(model), DRAWS if is_random(model, task.images) else 1)
        shares = (
            judge.share_correct(images.to(task.images), task.labels)
            for images in (task.images, adversarial)
        )
        return torch.minimum(*shares).double().cpu().numpy()

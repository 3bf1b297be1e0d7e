"""Splits an evaluation's images into seeded batches, and groups the batches into pools.

The batches are the same on every device, since an attack's random draws depend on them. A GPU
attacks a pool of several batches at once, so that the images which are not yet fooled still fill
its passes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise

import torch
from torch import Tensor, nn

from robustlens.attacks.search.randomness import BatchGenerators
from robustlens.datasets.batching import ImageSource
from robustlens.runtime.hardware.devices import device_of

BATCH_PIXELS = 256 * 32 * 32
POOLED_ON_A_GPU = 8  # batches in a pool
SEED_STRIDE = 2_654_435_761  # spreads seeds over the 32 bits that torch's CPU generator reads


@dataclass(frozen=True)
class Pool:
    """A `Pool` is consecutive batches that are attacked together, with their sizes and seeds."""

    images: Tensor
    labels: Tensor
    sizes: tuple[int, ...]
    seeds: tuple[int, ...]

    def generators(self) -> BatchGenerators:
        """Return a freshly seeded generator for each batch."""
        return BatchGenerators.seeded(self.seeds, self.sizes)

    @property
    def batches(self) -> list[slice]:
        """Return the rows of each batch within the pool."""
        return [slice(*ends) for ends in pairwise([0, *accumulate(self.sizes)])]


def usual_batch_size(source: ImageSource) -> int:
    """Return the default batch size: 256 at 32 x 32 pixels, and at least 32 for larger images."""
    return max(BATCH_PIXELS // source.first().shape[2:].numel(), 32)


def pools_for(
    model: nn.Module, source: ImageSource, seed: int, batch_size: int | None, start: int = 0
) -> Iterator[Pool]:
    """Yield the pools of the images from `start` on.

    A batch's seed depends only on `seed` and the batch's position, so an evaluation can resume.
    """
    size = usual_batch_size(source) if batch_size is None else batch_size
    count = POOLED_ON_A_GPU if device_of(model, torch.device("cpu")).type == "cuda" else 1
    batches = source.labelled_batches(size, start)
    while pooled := list(islice(batches, count)):
        images, labels = zip(*pooled, strict=True)
        batch_starts = range(start, start + size * len(pooled), size)
        seeds = tuple((first + seed * SEED_STRIDE) % 2**32 for first in batch_starts)
        yield Pool(torch.cat(images), torch.cat(labels), tuple(map(len, labels)), seeds)
        start += size * len(pooled)

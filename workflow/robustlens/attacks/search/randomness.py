"""Draws random numbers for each image that do not depend on which other images share its pass.

The images of an evaluation come in batches, each with its own generator. A generator always draws
for its whole batch. So an image gets the same numbers no matter which other images are still being
attacked, or how many batches share the device.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

import torch
from torch import Generator, Tensor


@dataclass(frozen=True)
class BatchGenerators:
    """Holds one generator for each of several consecutive batches, which have `sizes` images.

    `rows` are the ascending positions of the images that numbers are drawn for. None means all
    images.
    """

    generators: Sequence[Generator]
    sizes: Sequence[int]
    rows: Tensor | None = None

    @classmethod
    def of_batch(cls, generator: Generator, size: int) -> Self:
        """Wrap one generator for a single batch of `size` images."""
        return cls([generator], [size])

    @classmethod
    def seeded(cls, seeds: Sequence[int], sizes: Sequence[int]) -> Self:
        """Create a generator on the CPU for each batch, from that batch's seed."""
        return cls([Generator().manual_seed(seed) for seed in seeds], sizes)

    def of(self, rows: Tensor) -> Self:
        """Return these generators restricted to `rows`, which index the rows that they now have."""
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def copy(self) -> Self:
        """Return independent generators in the same state, which will draw the same numbers."""
        return replace(self, generators=[generator.clone_state() for generator in self.generators])

    def spawned(self) -> Self:
        """Return new generators on the CPU, each seeded by a draw from its batch's generator."""
        seeds = [
            int(torch.randint(2**62, (), generator=generator, device=generator.device))
            for generator in self.generators
        ]
        return replace(self, generators=self.seeded(seeds, self.sizes).generators)

    def by_batch(self) -> Iterator[tuple[slice, Self]]:
        """Yield, for each batch that has rows left, the slice of its rows and its own generator."""
        ends = starts = [0, *accumulate(self.sizes)]
        if self.rows is not None and len(self.sizes) == 1:
            ends = [0, len(self.rows)]
        elif self.rows is not None:
            ends = torch.searchsorted(self.rows.cpu(), torch.tensor(starts)).tolist()
        for batch, (first, end) in enumerate(pairwise(ends)):
            if first < end:
                rows = None if self.rows is None else self.rows[first:end] - starts[batch]
                batch_generators = type(self)([self.generators[batch]], [self.sizes[batch]], rows)
                yield slice(first, end), batch_generators

    def draw(self, sample: Callable[..., Tensor], shape: Sequence[int], like: Tensor) -> Tensor:
        """Draw an array of `shape` for each row, with `sample`, such as `torch.rand`."""
        batches = [
            sample((size, *shape), generator=generator, device=generator.device)
            for generator, size in zip(self.generators, self.sizes, strict=True)
        ]
        draws = torch.cat([batch.to(like, non_blocking=like.is_cuda) for batch in batches])
        return draws if self.rows is None else draws[self.rows]


Randomness = Generator | BatchGenerators


def uniform(
    shape: Sequence[int], like: Tensor, generator: Randomness, low: float = 0, high: float = 1
) -> Tensor:
    """Draw numbers uniformly from [low, high), with the device and dtype of `like`.

    They are drawn on the generator's device, so a CPU generator gives the same result whichever
    device the images are on.
    """
    return low + (high - low) * _drawn(torch.rand, shape, like, generator)


def normal(shape: Sequence[int], like: Tensor, generator: Randomness) -> Tensor:
    """Draw standard normal numbers, with the device and dtype of `like`."""
    return _drawn(torch.randn, shape, like, generator)


def _drawn(
    sample: Callable[..., Tensor], shape: Sequence[int], like: Tensor, generator: Randomness
) -> Tensor:
    if isinstance(generator, BatchGenerators):
        return generator.draw(sample, shape[1:], like)
    draws = sample(tuple(shape), generator=generator, device=generator.device)
    return draws.to(like, non_blocking=like.is_cuda)

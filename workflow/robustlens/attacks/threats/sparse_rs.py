"""Implements Sparse-RS (Croce et al. 2022), a random search for a few pixels or for a patch.

The search needs no gradient, and every colour that it tries is a corner of the colour cube. As in
Square, the images of a batch share each proposal's random draws.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import partial

import torch
from torch import Generator, Tensor, nn

from robustlens.attacks import CUSTOMARY_BUDGETS
from robustlens.attacks.autoattack.square import (
    HALVED_AFTER,
    WHOLE,
    Proposer,
    Window,
    random_search,
)
from robustlens.attacks.base import Attack
from robustlens.attacks.search.randomness import BatchGenerators, uniform
from robustlens.attacks.search.victim import Victim
from robustlens.attacks.threats.sparse import L0, Patch, changed_pixels, patch_side

SCHEDULED_QUERIES = (
    10_000  # The schedules are stated for this many queries, and rescaled to others.
)
FIRST_SWAPPED = 0.3  # the share of the changed pixels that an early query swaps
SWAPPED_DIVISORS = 1, 2, 4, 5, 6, 8, 10, 12, 15, 20  # divide that share, by stage of `HALVED_AFTER`
FIRST_RECOLOURED = 0.4  # the share of the patch's area that an early query recolours
LONGEST_SHIFT = 0.75  # as a share of the image's side
SHIFTS_EVERY = 4  # queries


@dataclass(frozen=True)
class SparseRs(Attack):
    """Runs Sparse-RS under the `norm` "l0" or "patch".

    The result is each image's first misclassified proposal, or else its proposal of lowest margin.
    """

    eps: float
    norm: str
    queries: int

    budget_norm, reads_only_logits, needs_gradient = None, True, False

    def __post_init__(self) -> None:
        object.__setattr__(self, "eps", self.eps or CUSTOMARY_BUDGETS[self.norm])

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        generators = BatchGenerators.of_batch(generator, len(images)).spawned()
        return self._search(Victim.of(model), images, labels, generators)

    def run(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        generators = generators.spawned()
        positions = torch.arange(len(images), device=images.device)

        def search_rows(run_victim: Victim, rows: Tensor | slice) -> Tensor:
            row_generators = generators.copy().of(positions[rows])
            return self._search(run_victim, images[rows], labels[rows], row_generators)

        adversarial = victim.confirmed(search_rows, images, labels)
        return self._finished(self._tracker_for(victim, images, labels), adversarial, images)

    def _search(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        proposer_for = partial(
            _Pixels if self.norm == "l0" else _Patches, int(self.eps), self.queries
        )
        return random_search(victim, images, labels, proposer_for, self.queries, generators)


class _Sparse(Proposer):
    """Holds what the proposers of Sparse-RS share: the budget, and a schedule over the queries."""

    def __init__(self, eps: int, queries: int, generators: BatchGenerators) -> None:
        super().__init__(generators)
        self._eps, self._queries = eps, queries

    def _schedule_stage(self, query: int) -> int:
        """Return the index of the stage of the schedule that this query falls in."""
        return bisect_left(HALVED_AFTER, query * SCHEDULED_QUERIES / self._queries)


class _Pixels(_Sparse):
    """Proposes under l0: each query restores some changed pixels, and colours as many others."""

    def start(self, images: Tensor) -> Tensor:
        return L0(self._eps, 0).search(images, self._for_each).start

    def propose(self, points: Tensor, images: Tensor, query: int) -> tuple[Window, Tensor]:
        count = min(self._eps, images.shape[2:].numel())
        share = FIRST_SWAPPED / SWAPPED_DIVISORS[self._schedule_stage(query)]
        swapped = max(int(share * count), 1)
        draws = uniform((1 + images.shape[1], *images.shape[2:]), images, self._for_all)
        keys, colours = draws[0], draws[1:].round()
        changed = changed_pixels(points, images)[:, None]
        still_changed = L0(count - swapped, 0).best_pixels(changed + keys) & changed
        added = L0(swapped, 0).best_pixels(~changed + keys) & ~changed
        return WHOLE, torch.where(added, colours, torch.where(still_changed, points, images))


class _Patches(_Sparse):
    """Proposes patches: every fourth query shifts the patch, and the others recolour part of it."""

    def start(self, images: Tensor) -> Tensor:
        return Patch(self._eps, 0).search(images, self._for_each).start

    def propose(self, points: Tensor, images: Tensor, query: int) -> tuple[Window, Tensor]:
        side, changed = patch_side(self._eps, images), changed_pixels(points, images)
        last_top, last_left = (size - side for size in images.shape[2:])
        top = changed.any(2).byte().argmax(1).clamp_max(last_top)
        left = changed.any(1).byte().argmax(1).clamp_max(last_left)
        patches = points[_squares(top, left, side)]  # (N, side, side, C)
        down, across = torch.rand(2, generator=self._for_all).tolist()
        if query % SHIFTS_EVERY == 0:
            reach = max(LONGEST_SHIFT * min(images.shape[2:]) * (1 - query / self._queries), 1)
            top = (top + round(reach * (2 * down - 1))).clamp(0, last_top)
            left = (left + round(reach * (2 * across - 1))).clamp(0, last_left)
        else:
            part = max(
                round(side * math.sqrt(FIRST_RECOLOURED / 2 ** self._schedule_stage(query))), 1
            )
            row, column = (int(draw * (side - part + 1)) for draw in (down, across))
            colour = uniform((images.shape[1],), images, self._for_all).round()
            patches[:, row : row + part, column : column + part] = colour
        proposal = images.clone()
        proposal[_squares(top, left, side)] = patches
        return WHOLE, proposal


def _squares(top: Tensor, left: Tensor, side: int) -> tuple[Tensor, slice, Tensor, Tensor]:
    """Return the index of one square in each image."""
    steps, images = (torch.arange(count, device=top.device) for count in (side, len(top)))
    rows, columns = top[:, None, None] + steps[:, None], left[:, None, None] + steps
    return images[:, None, None], slice(None), rows, columns

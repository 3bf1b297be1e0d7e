"""Implements the Square attack (Andriushchenko et al. 2020), a random search without gradients.

As in AutoAttack, the images of a batch share each proposal's window.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from robustlens.attacks.search.geometry import direction
from robustlens.attacks.search.losses import margins_of
from robustlens.attacks.search.randomness import BatchGenerators, uniform
from robustlens.attacks.search.runs import all_rows
from robustlens.attacks.search.victim import Victim, is_wrong, rows_where, should_drop_fooled
from robustlens.attacks.threats.norms import NORMS, Norm

FIRST_SHARE = 0.8  # the share of an image that the first windows cover
HALVED_AFTER = 10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000  # queries that halve the share
TILES = 5  # the number of tiles along a side of the starting point, under l2 and l1

Window = tuple[slice, slice, slice, slice]
WHOLE: Window = (slice(None),) * 4


def squares_for(norm: Norm, eps: float) -> Callable[[BatchGenerators], "Proposer"]:
    """Return a function that builds Square's proposer for one batch, under this norm and budget."""
    return partial(_Corners if norm.order == math.inf else _Bumps, norm, eps)


def random_search(
    victim: Victim,
    images: Tensor,
    labels: Tensor,
    proposer_for: Callable[[BatchGenerators], "Proposer"],
    queries: int,
    generators: BatchGenerators,
) -> Tensor:
    """Run a random search, which accepts each proposal that lowers an image's margin.

    Return each image's first misclassified proposal, or else its proposal of lowest margin.
    """

    def proposers_for(generators: BatchGenerators) -> list[tuple[slice, Proposer]]:
        return [
            (batch, proposer_for(batch_generators))
            for batch, batch_generators in generators.by_batch()
        ]

    proposers = proposers_for(generators)
    points = torch.cat([proposer.start(images[batch]) for batch, proposer in proposers])
    result, rows = points.clone(), all_rows(images)
    logits = victim.logits(points, settled=False)
    margins, fooled = margins_of(logits, labels), is_wrong(logits, labels)
    for query in range(queries):
        if should_drop_fooled(query, images) and len(unfooled := rows_where(~fooled)) < len(rows):
            result[rows] = points
            rows, images, labels, points, margins, fooled = (
                values[unfooled] for values in (rows, images, labels, points, margins, fooled)
            )
            if not len(rows):
                break
            proposers = proposers_for(generators.of(rows))
        changes = []
        for batch, proposer in proposers:
            window, values = proposer.propose(points[batch], images[batch], query)
            region = points[batch][window]
            changes.append((batch, region, region.clone()))
            region.copy_(values)
        logits = victim.logits(points, settled=False)
        new_margins, wrong = margins_of(logits, labels), is_wrong(logits, labels)
        is_accepted = ((new_margins < margins) | wrong) & ~fooled
        margins, fooled = torch.where(is_accepted, new_margins, margins), fooled | wrong
        for batch, region, earlier in changes:
            region.copy_(torch.where(is_accepted[batch].view(-1, 1, 1, 1), region, earlier))
    result[rows] = points
    return result


class Proposer(ABC):
    """A `Proposer` makes the starting points and the proposals of a random search for one batch.

    `generators` draw for those images of the batch that are still being attacked.
    """

    def __init__(self, generators: BatchGenerators) -> None:
        # `_for_each` draws for each image separately, and `_for_all` draws once for the batch.
        self._for_each, self._for_all = generators, generators.generators[0]

    @abstractmethod
    def start(self, images: Tensor) -> Tensor:
        """Return the points at which the search starts."""

    @abstractmethod
    def propose(self, points: Tensor, images: Tensor, query: int) -> tuple[Window, Tensor]:
        """Return a window of the points, and new values for it."""


class _Squares(Proposer):
    """Holds what Square's proposers share: random square windows that shrink over time."""

    def __init__(self, norm: Norm, eps: float, generators: BatchGenerators) -> None:
        super().__init__(generators)
        self._norm, self._eps = norm, eps

    def _side(self, images: Tensor, query: int) -> int:
        """Return the side of the window for this query, in pixels."""
        share = FIRST_SHARE / 2 ** bisect_left(HALVED_AFTER, query)
        return round(math.sqrt(share * images.shape[2:].numel()))

    def _signs_per_image(self, images: Tensor, width: int = 1) -> Tensor:
        """Draw signs for each image and channel."""
        return uniform((*images.shape[:2], 1, width), images, self._for_each, -1, 1).sign()

    def _window(self, images: Tensor, side: int) -> Window:
        draws = torch.rand(2, generator=self._for_all)
        top, left = ((torch.tensor(images.shape[2:]) - side) * draws).long().tolist()
        return slice(None), slice(None), slice(top, top + side), slice(left, left + side)


class _Corners(_Squares):
    """Proposes under l-inf: within a window, each channel changes by either +eps or -eps."""

    def start(self, images: Tensor) -> Tensor:
        return (images + self._eps * self._signs_per_image(images, images.shape[3])).clamp(0, 1)

    def propose(self, points: Tensor, images: Tensor, query: int) -> tuple[Window, Tensor]:
        window = self._window(images, min(max(self._side(images, query), 1), *images.shape[2:]))
        signs = uniform((images.shape[1], 1, 1), images, self._for_all, -1, 1).sign()
        ends = images[window] + self._eps * signs
        return window, ends.clamp_(0, 1)


class _Bumps(_Squares):
    """Proposes under l2 and l1: the budget of two windows goes to a pair of bumps in the first."""

    def start(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        side = max(min(height, width) // TILES, 1)
        changes, margin = torch.zeros_like(images), min(height, width) % side // 2
        for top in range(margin, height - side + 1, side):
            for left in range(margin, width - side + 1, side):
                bump = self._bump(images, side) * self._signs_per_image(images)
                changes[..., top : top + side, left : left + side] = bump
        return self._fit_to_budget(changes, images)

    def propose(self, points: Tensor, images: Tensor, query: int) -> tuple[Window, Tensor]:
        side = min(max(self._side(images, query), 3) | 1, *images.shape[2:])
        power = self._norm.order
        changes, channels = points - images, images.shape[1]
        filled, emptied = self._window(images, side), self._window(images, side)

        def mass(values: Tensor) -> Tensor:
            return values.abs().pow(power).sum((2, 3), keepdim=True)

        def unit(values: Tensor) -> Tensor:
            return values / (mass(values) ** (1 / power) + 1e-12)

        bump = self._bump(images, side) * self._signs_per_image(images)
        shape, before = unit(bump + unit(changes[filled])), mass(changes)
        changes[filled], changes[emptied] = 0, 0
        unused = (self._eps**power - before.sum(1, keepdim=True)).clamp_min(0) / channels
        freed = (before - mass(changes)).clamp_min(0) + unused
        # Under l1 the window is overfilled, and the projection takes the excess from all values.
        changes[filled] = shape * (freed.sqrt() if power == 2 else channels * freed)
        return WHOLE, self._fit_to_budget(changes, images)

    def _fit_to_budget(self, changes: Tensor, images: Tensor) -> Tensor:
        """Apply `changes` and project into the ball. Under l2, first scale them to length eps."""
        if self._norm is NORMS["l2"]:
            changes = self._eps * direction(changes)
        return self._norm.project(images + changes, images, self._eps)

    def _bump(self, like: Tensor, side: int) -> Tensor:
        bump = _bump_pair(side, self._norm.order).to(like, non_blocking=like.is_cuda)
        return bump.T if torch.rand(1, generator=self._for_all) > 0.5 else bump


@cache
def _bump_pair(side: int, order: float) -> Tensor:
    """Return a square pattern of norm 1, with a peak in its upper half and a trough in its lower.

    The peak and the trough are each a sum of nested boxes.
    """
    halves = []
    for height, sign in ((side // 2, 1), (side - side // 2, -1)):
        down, across = ((torch.arange(size) - size // 2).abs() for size in (height, side))
        boxes = torch.arange(1.0, max(height, side) // 2 + 2) ** (-4 / order)
        half = boxes.flip(0).cumsum(0).flip(0)[torch.maximum(down[:, None], across)]
        halves.append(sign * half / half.norm(order))
    pair = torch.cat(halves)
    return torch.div(pair, pair.norm(order))

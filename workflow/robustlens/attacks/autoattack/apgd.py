"""Implements Auto-PGD: Algorithm 1 of Croce and Hein 2020, and of Croce and Hein 2021 for l1."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from robustlens.attacks.search.losses import Loss
from robustlens.attacks.search.randomness import Randomness
from robustlens.attacks.search.successes import SuccessTracker
from robustlens.attacks.search.victim import Victim
from robustlens.attacks.threats.norms import NORMS, Budget, Norm

MOMENTUM = 0.25
LEAST_SHARE_OF_RISES = (
    0.75  # A step size is kept if more than this share of its steps raised the loss.
)
L1 = NORMS["l1"]


def random_start(images: Tensor, norm: Norm, eps: Budget, generator: Randomness) -> Tensor:
    """Return a random starting point for each image.

    Under l1 the point lies in a ball of radius 3 eps. A run starts in larger balls there, because
    it then finds better pixels to spend its budget on.
    """
    return norm.random_point(images, 3 * eps if norm is L1 else eps, generator)


def apgd(
    victim: Victim,
    images: Tensor,
    labels: Tensor,
    start: Tensor,
    norm: Norm,
    eps: Budget,
    steps: int,
    loss: Loss,
    target_classes: Tensor | None = None,
) -> Tensor:
    """Run APGD, and return for each image a misclassified iterate or else that of highest loss.

    `target_classes` holds each image's target class in a targeted run. Under l1 the radius shrinks
    from 3 eps through 2 eps to eps, and only the iterates of the last stage can count as successes.
    """
    tracker = SuccessTracker(victim, images, labels, target_classes)

    def within_budget(points: Tensor) -> tuple[Tensor, Tensor]:
        return tracker.loss_gradients(points, loss)

    def beyond_budget(points: Tensor) -> tuple[Tensor, Tensor]:
        return victim.loss_gradients(points, loss, labels, target_classes)[1:]

    if norm is L1:
        early_steps = min(math.ceil(0.3 * steps), (steps - 1) // 2)
        best = start
        for factor in (3, 2):
            best = _sparse_ascent(beyond_budget, best, images, factor * eps, early_steps, tracker)
        best = _sparse_ascent(within_budget, best, images, eps, steps - 2 * early_steps, tracker)
    else:
        best = climb(within_budget, start, images, norm, eps, steps, lambda: tracker.is_over)
    return tracker.fooling_or(best)


class _Iterates:
    """Holds each image's current iterate, and the iterate at which its loss was highest."""

    def __init__(
        self, loss_and_gradient: Callable[[Tensor], tuple[Tensor, Tensor]], start: Tensor
    ) -> None:
        self._loss_and_gradient, self.points = loss_and_gradient, start
        self.losses, self.gradient = loss_and_gradient(start)
        self.best, self.best_losses, self._best_gradient = start, self.losses, self.gradient

    def go_to(self, points: Tensor) -> None:
        """Move to `points`, and update the best iterate of each image whose loss is a new high."""
        self.points, (self.losses, self.gradient) = points, self._loss_and_gradient(points)
        is_best = self.losses > self.best_losses
        self.best_losses = torch.where(is_best, self.losses, self.best_losses)
        self.best = _choose(is_best, points, self.best)
        self._best_gradient = _choose(is_best, self.gradient, self._best_gradient)

    def go_back(self, rows: Tensor) -> None:
        """Move the images in the mask `rows` back to their best iterates."""
        self.points = _choose(rows, self.best, self.points)
        self.gradient = _choose(rows, self._best_gradient, self.gradient)


def climb(
    loss_and_gradient: Callable[[Tensor], tuple[Tensor, Tensor]],
    start: Tensor,
    images: Tensor,
    norm: Norm,
    eps: Budget,
    steps: int,
    is_over: Callable[[], bool] = lambda: False,
) -> Tensor:
    """Maximise a loss with APGD's momentum and step sizes, and return the iterate of highest loss.

    `loss_and_gradient` maps points to each image's loss and its gradient. The loop ends early once
    `is_over()` is true.
    """
    iterates, previous = _Iterates(loss_and_gradient, start), start
    step_sizes = 2 * eps * torch.ones_like(images[:, :1, :1, :1])
    period, shortest, shortening = (max(int(share * steps), 1) for share in (0.22, 0.06, 0.03))
    checkpoint, checked_losses = period, iterates.best_losses
    was_halved = torch.ones_like(checked_losses, dtype=torch.bool)
    # As in the authors' code, the first step's loss is compared with zero.
    last_losses, rises = torch.zeros_like(checked_losses), torch.zeros_like(checked_losses)
    for step in range(1, steps + 1):
        if is_over():
            break
        current = iterates.points
        proposal = norm.project(
            current + step_sizes * norm.ascent(iterates.gradient, current), images, eps
        )
        if step > 1:
            proposal = (
                current + (1 - MOMENTUM) * (proposal - current) + MOMENTUM * (current - previous)
            )
            proposal = norm.project(proposal, images, eps)
        iterates.go_to(proposal)
        previous, rises, last_losses = (
            current,
            rises + (iterates.losses > last_losses),
            iterates.losses,
        )
        if step == checkpoint:
            has_stalled = ~was_halved & (iterates.best_losses <= checked_losses)
            was_halved = (rises <= LEAST_SHARE_OF_RISES * period) | has_stalled
            step_sizes = _choose(was_halved, step_sizes / 2, step_sizes)
            iterates.go_back(was_halved)
            period = max(period - shortening, shortest)
            checkpoint, checked_losses, rises = step + period, iterates.best_losses, 0 * rises
    return iterates.best


def _sparse_ascent(
    loss_and_gradient: Callable[[Tensor], tuple[Tensor, Tensor]],
    start: Tensor,
    images: Tensor,
    eps: Budget,
    steps: int,
    tracker: SuccessTracker,
) -> Tensor:
    """Maximise a loss with the sparse steps of l1-APGD, and return the iterate of highest loss.

    Each step moves two thirds as many pixel values as the best iterate so far has changed.
    """
    iterates = _Iterates(loss_and_gradient, L1.project(start, images, eps))
    step_sizes = longest = eps * torch.ones_like(images[:, :1, :1, :1])
    changed = (iterates.best != images).sum((1, 2, 3))
    counts, largest_count = _values_to_move(changed)
    for step in range(1, steps + 1):
        if tracker.is_over:
            break
        magnitudes = iterates.gradient.abs()
        largest = magnitudes.flatten(1).topk(largest_count).values
        threshold = largest.gather(1, counts[:, None] - 1).view(-1, 1, 1, 1)
        signs = iterates.gradient.sign() * (magnitudes >= threshold)
        proposal = iterates.points + step_sizes * signs / L1.length(signs).clamp_min(1)
        iterates.go_to(L1.project(proposal, images, eps))
        if step % max(int(0.04 * steps), 1) == 0:
            earlier, changed = changed, (iterates.best != images).sum((1, 2, 3))
            is_sparser = changed < 0.95 * earlier
            step_sizes = _choose(is_sparser, longest, step_sizes / 1.5).maximum(longest / 10)
            iterates.go_back(is_sparser)
            counts, largest_count = _values_to_move(changed)
    return iterates.best


def _values_to_move(changed: Tensor) -> tuple[Tensor, int]:
    """Return how many pixel values a step moves in each image, and the largest of these counts."""
    counts = (changed / 1.5).ceil().long().clamp_min(1)
    return counts, int(counts.max())


def _choose(rows: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(rows.view(-1, 1, 1, 1), chosen, otherwise)

"""One run of Auto-PGD: Algorithm 1 of Croce and Hein 2020, and of Croce and Hein 2021 for l1."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from robustlens.attacks.search.losses import Loss
from robustlens.attacks.search.randomness import Randomness
from robustlens.attacks.search.successes import Watched
from robustlens.attacks.search.victim import Victim
from robustlens.attacks.threats.norms import NORMS, Budget, Norm

MOMENTUM = 0.25
STEADY = 0.75  # A step size is kept if more than this share of its steps raised the loss.
L1 = NORMS["l1"]


def random_start(images: Tensor, norm: Norm, eps: Budget, generator: Randomness) -> Tensor:
    """Under l1 a run starts in larger balls, where it finds better pixels to spend eps on."""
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
    aims: Tensor | None = None,
) -> Tensor:
    """A misclassified iterate if there was one, and else the one of highest loss."""
    watched = Watched(victim, images, labels, aims)

    def within_budget(points: Tensor) -> tuple[Tensor, Tensor]:
        return watched.slopes(points, loss)

    def beyond_budget(points: Tensor) -> tuple[Tensor, Tensor]:
        return victim.slopes(points, loss, labels, aims)[1:]

    if norm is L1:
        early = min(math.ceil(0.3 * steps), (steps - 1) // 2)
        best = start
        for factor in (3, 2):
            best = _sparse_climb(beyond_budget, best, images, factor * eps, early, watched)
        best = _sparse_climb(within_budget, best, images, eps, steps - 2 * early, watched)
    else:
        best = climb(within_budget, start, images, norm, eps, steps, lambda: watched.is_over)
    return watched.fooling_or(best)


class _Walk:
    """Where each image is, and where its loss was highest."""

    def __init__(self, slopes: Callable[[Tensor], tuple[Tensor, Tensor]], start: Tensor) -> None:
        self._slopes, self.points = slopes, start
        self.losses, self.gradient = slopes(start)
        self.best, self.best_losses, self._best_gradient = start, self.losses, self.gradient

    def go_to(self, points: Tensor) -> None:
        self.points, (self.losses, self.gradient) = points, self._slopes(points)
        is_best = self.losses > self.best_losses
        self.best_losses = torch.where(is_best, self.losses, self.best_losses)
        self.best = _choose(is_best, points, self.best)
        self._best_gradient = _choose(is_best, self.gradient, self._best_gradient)

    def go_back(self, rows: Tensor) -> None:
        self.points = _choose(rows, self.best, self.points)
        self.gradient = _choose(rows, self._best_gradient, self.gradient)


def climb(
    slopes: Callable[[Tensor], tuple[Tensor, Tensor]],
    start: Tensor,
    images: Tensor,
    norm: Norm,
    eps: Budget,
    steps: int,
    is_over: Callable[[], bool] = lambda: False,
) -> Tensor:
    """Return the iterate of highest loss. `slopes` gives each image's loss and its gradient."""
    walk, before = _Walk(slopes, start), start
    sizes = 2 * eps * torch.ones_like(images[:, :1, :1, :1])
    period, shortest, shortening = (max(int(share * steps), 1) for share in (0.22, 0.06, 0.03))
    checkpoint, checked_losses = period, walk.best_losses
    was_halved = torch.ones_like(checked_losses, dtype=torch.bool)
    # As in the authors' code, the first step's loss is compared with zero.
    last_losses, rises = torch.zeros_like(checked_losses), torch.zeros_like(checked_losses)
    for step in range(1, steps + 1):
        if is_over():
            break
        here = walk.points
        aimed = norm.project(here + sizes * norm.ascent(walk.gradient, here), images, eps)
        if step > 1:
            aimed = here + (1 - MOMENTUM) * (aimed - here) + MOMENTUM * (here - before)
            aimed = norm.project(aimed, images, eps)
        walk.go_to(aimed)
        before, rises, last_losses = here, rises + (walk.losses > last_losses), walk.losses
        if step == checkpoint:
            has_stalled = ~was_halved & (walk.best_losses <= checked_losses)
            was_halved = (rises <= STEADY * period) | has_stalled
            sizes = _choose(was_halved, sizes / 2, sizes)
            walk.go_back(was_halved)
            period = max(period - shortening, shortest)
            checkpoint, checked_losses, rises = step + period, walk.best_losses, 0 * rises
    return walk.best


def _sparse_climb(
    slopes: Callable[[Tensor], tuple[Tensor, Tensor]],
    start: Tensor,
    images: Tensor,
    eps: Budget,
    steps: int,
    watched: Watched,
) -> Tensor:
    """Each step moves two thirds as many values as the best point so far has changed."""
    walk = _Walk(slopes, L1.project(start, images, eps))
    sizes = longest = eps * torch.ones_like(images[:, :1, :1, :1])
    changed = (walk.best != images).sum((1, 2, 3))
    counts, most = _values_to_move(changed)
    for step in range(1, steps + 1):
        if watched.is_over:
            break
        steepness = walk.gradient.abs()
        steepest = steepness.flatten(1).topk(most).values
        least = steepest.gather(1, counts[:, None] - 1).view(-1, 1, 1, 1)
        signs = walk.gradient.sign() * (steepness >= least)
        aimed = walk.points + sizes * signs / L1.length(signs).clamp_min(1)
        walk.go_to(L1.project(aimed, images, eps))
        if step % max(int(0.04 * steps), 1) == 0:
            earlier, changed = changed, (walk.best != images).sum((1, 2, 3))
            is_sparser = changed < 0.95 * earlier
            sizes = _choose(is_sparser, longest, sizes / 1.5).maximum(longest / 10)
            walk.go_back(is_sparser)
            counts, most = _values_to_move(changed)
    return walk.best


def _values_to_move(changed: Tensor) -> tuple[Tensor, int]:
    """Return each image's count, and the largest of them."""
    counts = (changed / 1.5).ceil().long().clamp_min(1)
    return counts, int(counts.max())


def _choose(rows: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(rows.view(-1, 1, 1, 1), chosen, otherwise)

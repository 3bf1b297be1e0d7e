"""Implements attacks that recolour a few pixels: anywhere (l0), or within one square (patch).

Each step colours the pixels that would raise the loss most if the model were linear, judged by a
running mean of the gradient. That choice is optimal for a linear model and a single target class,
so each of the likeliest wrong classes gets its own run.
"""

from abc import abstractmethod
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from robustlens.attacks import MOST_TARGETS
from robustlens.attacks.base import Search
from robustlens.attacks.search.geometry import direction
from robustlens.attacks.search.randomness import Randomness, uniform
from robustlens.attacks.threats.norm_balls import PixelAttack
from robustlens.errors import RobustlensError
from robustlens.runtime.reading.checks import RANGE_TOLERANCE

MEMORY = 0.8  # the weight of the earlier gradients in their running mean
SHORTEST_STEP = 0.25  # The n-th step changes a colour by 1/n, but never by less than this.


def changed_pixels(attacked: Tensor, images: Tensor) -> Tensor:
    """Return a mask (N, H, W) of the pixels in which any channel changed by more than rounding."""
    return ((attacked - images).abs() > RANGE_TOLERANCE).any(1)


@dataclass(frozen=True)
class Sparse(PixelAttack):
    """Holds what the l0 and patch attacks share. They differ in which pixels may change."""

    budget_norm = None
    usual_targets = MOST_TARGETS

    @abstractmethod
    def best_pixels(self, gains: Tensor) -> Tensor:
        """Return the mask (N, 1, H, W) within the budget that has the largest sum of `gains`."""

    @abstractmethod
    def size_of_change(self, attacked: Tensor, images: Tensor) -> Tensor:
        """Return the smallest eps that allows each image's change."""

    def moves_pixels_at(self, step: int) -> bool:
        """Return whether this step may choose other pixels, and not only other colours."""
        return True

    def search(self, images: Tensor, generator: Randomness) -> Search:
        count, channels, height, width = images.shape
        draws = uniform((count, channels + 1, height, width), images, generator)
        start = torch.where(self.best_pixels(draws[:, :1]), draws[:, 1:].round(), images)
        return self.search_from(start, images)

    def search_from(self, start: Tensor, images: Tensor) -> Search:
        colours, mean_gradient, steps = start, torch.zeros_like(images), 0
        chosen = changed_pixels(start, images)[:, None]

        def step(_: Tensor, gradient: Tensor) -> Tensor:
            nonlocal colours, mean_gradient, steps, chosen
            steps += 1
            mean_gradient = torch.lerp(direction(gradient), mean_gradient, MEMORY)
            length = max(1 / steps, SHORTEST_STEP)
            colours = (colours + length * mean_gradient.sign()).clamp(0, 1)
            if self.moves_pixels_at(steps):
                chosen = self.best_pixels((mean_gradient * (colours - images)).sum(1, keepdim=True))
            return torch.where(chosen, colours, images)

        return Search(start, lambda pixels: pixels, step)


@dataclass(frozen=True)
class L0(Sparse):
    """Changes at most eps pixels, each in any of its channels."""

    def best_pixels(self, gains: Tensor) -> Tensor:
        flat = gains.flatten(1)
        best = flat.topk(min(int(self.eps), flat.shape[1])).indices
        return torch.zeros_like(flat, dtype=torch.bool).scatter_(1, best, True).view_as(gains)

    def size_of_change(self, attacked: Tensor, images: Tensor) -> Tensor:
        return changed_pixels(attacked, images).sum((1, 2))


@dataclass(frozen=True)
class Patch(Sparse):
    """Changes one square of side eps, anywhere in the image."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.eps < 1:
            raise RobustlensError("A patch's eps is its side in pixels, so it must be at least 1.")

    def moves_pixels_at(self, step: int) -> bool:
        """Move the patch only in the first third of the steps, so that its colours can settle."""
        return step <= max(self.steps // 3, 1)

    def best_pixels(self, gains: Tensor) -> Tensor:
        side = patch_side(self.eps, gains)
        sums = F.avg_pool2d(gains, side, stride=1)
        best = sums.flatten(1).argmax(1).view(-1, 1, 1, 1)
        down, across = (torch.arange(size, device=gains.device) for size in gains.shape[2:])
        down, across = down[:, None] - best // sums.shape[3], across - best % sums.shape[3]
        return (down >= 0) & (down < side) & (across >= 0) & (across < side)

    def size_of_change(self, attacked: Tensor, images: Tensor) -> Tensor:
        changed = changed_pixels(attacked, images)
        spans = [
            (lines.cummax(1).values & lines.flip(1).cummax(1).values.flip(1)).sum(1)
            for lines in (changed.any(2), changed.any(1))
        ]
        return torch.maximum(*spans)


def patch_side(eps: float, images: Tensor) -> int:
    """Return the patch's side in pixels, and refuse a patch that does not fit into the images."""
    height, width = images.shape[2:]
    if eps > min(height, width):
        raise RobustlensError(
            f"A patch of side {eps:g} does not fit into images of {height}x{width}. Lower eps."
        )
    return int(eps)

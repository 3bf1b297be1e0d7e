"""Implements the attack by rotations and shifts (Engstrom et al. 2019).

An image is rotated and then shifted, with bilinear interpolation each time. Any area that comes
into view is black.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from robustlens.attacks.base import Attack
from robustlens.attacks.search.losses import margins_of
from robustlens.attacks.search.randomness import BatchGenerators, uniform
from robustlens.attacks.search.runs import all_rows
from robustlens.attacks.search.victim import Victim, rows_where, should_drop_fooled
from robustlens.errors import RobustlensError


@dataclass(frozen=True)
class Spatial(Attack):
    """Searches for the worst rotation by up to `degrees` and shift by up to `pixels`.

    Evaluation returns the point of lowest margin on an evenly spaced grid of `angles` x `shifts` x
    `shifts` points. Training takes the point of highest loss among `samples` random points instead.
    """

    degrees: float
    pixels: float
    angles: int
    shifts: int
    samples: int
    draws: int | None = None

    budget_norm, reads_only_logits, needs_gradient = None, True, False

    def __post_init__(self) -> None:
        if self.degrees > 180 or not (self.angles and self.shifts and self.samples):
            raise RobustlensError(
                "The spatial attack takes up to 180 degrees, and angles, shifts and samples must "
                "each be at least 1."
            )

    @torch.no_grad()
    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        """Return the worst of `samples` random transformations, as training does."""
        worst, highest = images, images.new_full((len(images),), -torch.inf)
        for angle, right, down in uniform((self.samples, 3, len(images)), images, generator, -1, 1):
            rotated_images = rotated(images, self.degrees * angle)
            moved = shifted(rotated_images, self.pixels * right, self.pixels * down)
            losses = F.cross_entropy(model(moved.clone()), labels, reduction="none")
            worst = torch.where((losses > highest).view(-1, 1, 1, 1), moved, worst)
            highest = torch.maximum(highest, losses)
        return worst

    def run(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        """Return the worst transformation on the whole grid, as evaluation does."""
        adversarial = victim.confirmed(
            lambda run_victim, rows: self._worst_on_grid(run_victim, images[rows], labels[rows]),
            images,
            labels,
        )
        return self._finished(self._tracker_for(victim, images, labels), adversarial, images)

    @torch.no_grad()
    def _worst_on_grid(self, victim: Victim, images: Tensor, labels: Tensor) -> Tensor:
        worst, least_margins = images.clone(), images.new_full((len(images),), torch.inf)
        rows, fooled_below = all_rows(images), -victim.fast_copy.tie_margin
        for number, (degrees, right, down) in enumerate(self._grid(), 1):
            ones = images.new_ones(len(rows))
            moved = shifted(rotated(images[rows], degrees * ones), right * ones, down * ones)
            margins = margins_of(victim.logits(moved, settled=False), labels[rows])
            is_worse = margins < least_margins[rows]
            # Keep the first success, so the result does not depend on when the image is dropped.
            if victim.until_fooled:
                is_worse &= least_margins[rows] >= fooled_below
            worst[rows] = torch.where(is_worse.view(-1, 1, 1, 1), moved, worst[rows])
            least_margins[rows] = torch.where(is_worse, margins, least_margins[rows])
            if victim.until_fooled and should_drop_fooled(number, images):
                rows = rows_where(least_margins >= fooled_below)
            if not len(rows):
                break
        return worst

    def _grid(self) -> Iterator[tuple[float, ...]]:
        """Yield the largest angles and shifts first, since they fool most images."""

        def values(reach: float, count: int) -> list[float]:
            spaced = np.linspace(-reach, reach, count) if reach and count > 1 else np.zeros(1)
            return sorted(spaced.tolist(), key=abs, reverse=True)

        shifts = values(self.pixels, self.shifts)
        return product(values(self.degrees, self.angles), shifts, shifts)


def rotated(images: Tensor, degrees: Tensor) -> Tensor:
    """Rotate each image anticlockwise about its centre."""
    height, width = images.shape[2:]
    cosines, sines, zeros = degrees.deg2rad().cos(), degrees.deg2rad().sin(), 0 * degrees
    # torch's coordinates run from -1 to 1 along either side, however long that is.
    across, down = -sines * height / width, sines * width / height
    return _resampled(images, [cosines, across, zeros, down, cosines, zeros])


def shifted(images: Tensor, right: Tensor, down: Tensor) -> Tensor:
    """Shift each image `right` and `down` by these numbers of pixels."""
    (height, width), ones, zeros = images.shape[2:], torch.ones_like(right), 0 * right
    return _resampled(images, [ones, zeros, -2 * right / width, zeros, ones, -2 * down / height])


def _resampled(images: Tensor, matrix: list[Tensor]) -> Tensor:
    """Apply an affine transformation to each image.

    `matrix` lists, row by row, the entries of the 2x3 matrix that maps an output pixel to the
    position that it is read from.
    """
    grid = F.affine_grid(torch.stack(matrix, 1).view(-1, 2, 3), [*images.shape], False)
    return F.grid_sample(images, grid, align_corners=False).clamp_(0, 1)

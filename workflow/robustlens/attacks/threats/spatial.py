"""Rotations and shifts (Engstrom et al. 2019): a whole grid to evaluate, and a few draws to train.

An image is rotated and then shifted, each time bilinearly, and what comes into view is black.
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
from robustlens.attacks.search.victim import Victim, is_time_to_look, rows_where
from robustlens.errors import RobustlensError


@dataclass(frozen=True)
class Spatial(Attack):
    """Returns the point of lowest margin among `angles` x `shifts` x `shifts` evenly spaced ones.

    Training takes the highest loss among `samples` random points instead.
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
                "The spatial attack takes up to 180 degrees, and at least one of angles, shifts "
                "and samples each."
            )

    @torch.no_grad()
    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        worst, highest = images, images.new_full((len(images),), -torch.inf)
        for turn, right, down in uniform((self.samples, 3, len(images)), images, generator, -1, 1):
            turned = rotated(images, self.degrees * turn)
            moved = shifted(turned, self.pixels * right, self.pixels * down)
            losses = F.cross_entropy(model(moved.clone()), labels, reduction="none")
            worst = torch.where((losses > highest).view(-1, 1, 1, 1), moved, worst)
            highest = torch.maximum(highest, losses)
        return worst

    def run(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        found = victim.confirmed(
            lambda searched, rows: self._worst_on_grid(searched, images[rows], labels[rows]),
            images,
            labels,
        )
        return self._finished(self._watched(victim, images, labels), found, images)

    @torch.no_grad()
    def _worst_on_grid(self, victim: Victim, images: Tensor, labels: Tensor) -> Tensor:
        worst, least = images.clone(), images.new_full((len(images),), torch.inf)
        rows, clearly = all_rows(images), -victim.form.doubt
        for number, (degrees, right, down) in enumerate(self._grid(), 1):
            ones = images.new_ones(len(rows))
            moved = shifted(rotated(images[rows], degrees * ones), right * ones, down * ones)
            margins = margins_of(victim.logits(moved, settled=False), labels[rows])
            is_worse = margins < least[rows]
            if victim.until_fooled:  # The first success is kept, whenever the image is then left.
                is_worse &= least[rows] >= clearly
            worst[rows] = torch.where(is_worse.view(-1, 1, 1, 1), moved, worst[rows])
            least[rows] = torch.where(is_worse, margins, least[rows])
            if victim.until_fooled and is_time_to_look(number, images):
                rows = rows_where(least >= clearly)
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
    """Turn each image anticlockwise about its centre."""
    height, width = images.shape[2:]
    cosines, sines, zeros = degrees.deg2rad().cos(), degrees.deg2rad().sin(), 0 * degrees
    # torch's coordinates run from -1 to 1 along either side, however long that is.
    across, down = -sines * height / width, sines * width / height
    return _resampled(images, [cosines, across, zeros, down, cosines, zeros])


def shifted(images: Tensor, right: Tensor, down: Tensor) -> Tensor:
    """Move each image by so many pixels."""
    (height, width), ones, zeros = images.shape[2:], torch.ones_like(right), 0 * right
    return _resampled(images, [ones, zeros, -2 * right / width, zeros, ones, -2 * down / height])


def _resampled(images: Tensor, matrix: list[Tensor]) -> Tensor:
    """`matrix` leads from each output pixel to the place that it is read from, row by row."""
    grid = F.affine_grid(torch.stack(matrix, 1).view(-1, 2, 3), [*images.shape], False)
    return F.grid_sample(images, grid, align_corners=False).clamp_(0, 1)

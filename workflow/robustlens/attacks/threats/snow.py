"""Implements adversarial snow streaks (Kang et al. 2019), as Cianfarani et al. 2022 use them.

eps multiplies the snow layer and is not a norm. The image is hazed even at eps = 0.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from robustlens.attacks.base import IterativeAttack, Search
from robustlens.attacks.search.geometry import require_rgb_grid
from robustlens.attacks.search.randomness import uniform

LAYERS = 7
CELL = 4  # pixels between the flakes of one layer
REACH = 6  # pixels from a streak's centre to its end
TILE = 8  # flakes along the side of a tile that shares one strength budget
STRENGTH_BUDGET = 0.15  # the largest mean strength in one tile of a layer


@dataclass(frozen=True)
class Snow(IterativeAttack):
    """Adds layers of snow streaks to the image, and optimises the strength of each flake.

    The variant "reference" follows the reference code, and renders each step's strengths before
    they are projected into their budget. The variant "projected" renders them after the projection.
    """

    step_size: float
    variant: str

    # As published, only the last iterate counts, and bfloat16 would lead to a different iterate.
    budget_norm, takes_worst_case, may_round = None, False, False

    def search(self, images: Tensor, generator: Generator) -> Search:
        require_rgb_grid(images, CELL, "Snow")
        count, _, height, width = images.shape
        kernels = _draw_kernels(images, generator)
        shape = count, LAYERS, height // CELL, width // CELL
        start = torch.exp(-uniform(shape, images, generator) / STRENGTH_BUDGET)
        strengths = start

        # The latent is the strengths to the fourth power, so the gradient is taken with respect to
        # that power. The steps are applied to the strengths themselves.
        def step(_: Tensor, gradient: Tensor) -> Tensor:
            nonlocal strengths
            moved = strengths + self.step_size * gradient.sign()
            strengths = _project(moved)
            return (moved if self.variant == "reference" else strengths) ** 4

        return Search(start**4, lambda flakes: render(images, flakes, kernels, self.eps), step)


def render(images: Tensor, flakes: Tensor, kernels: Tensor, eps: float) -> Tensor:
    """Return the images with haze and snow added.

    `flakes` are the strengths to the fourth power, with shape (N, 7, H / 4, W / 4).
    """
    # Cross-correlating a sparse grid equals stamping the flipped kernel at each flake, which a
    # transposed convolution does in a sixteenth of the work.
    offsets = [(0, column) for column in range(CELL)] + [(row, 0) for row in range(1, CELL)]
    stamps = torch.stack(
        [
            F.pad(kernel.flip(0, 1), (column, CELL - 1 - column, row, CELL - 1 - row))
            for kernel, (row, column) in zip(kernels, offsets, strict=True)
        ]
    )
    snow = F.conv_transpose2d(flakes, stamps[:, None], stride=CELL, padding=REACH)
    red, green, blue = images.split(1, dim=1)
    luminance = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    haze = 0.75 * images + 0.25 * torch.maximum(images, 1.5 * luminance + 0.5)
    return (haze + eps * snow).clamp(0, 1)


def streak_kernels(rows: Tensor, columns: Tensor, widths: Tensor, blurs: Tensor) -> Tensor:
    """Return one blurred 13x13 streak for each entry of the arguments.

    A streak ends `rows` pixels down and `columns` pixels across from its centre.
    """
    rows, columns, widths, blurs = (part.view(-1, 1, 1) for part in (rows, columns, widths, blurs))
    across = torch.arange(-REACH, REACH + 1, device=rows.device, dtype=blurs.dtype)
    down = across[:, None]
    shallow = rows <= columns
    along = torch.where(shallow, across, down).abs()
    aside = torch.where(shallow, down, across).abs()
    length = torch.maximum(rows, columns)
    slope = torch.minimum(rows, columns) / length
    line = (1 + widths * (1 + slope).sqrt() / 4 - (aside - slope * along).abs()).clamp(0, 1)
    streaks = line * (along <= length) * (down * across >= 0)

    near = across[REACH - 1 : REACH + 2]
    gaussians = torch.exp(-(near**2 + near[:, None] ** 2) / (2 * blurs**2))
    gaussians = gaussians / gaussians.sum((1, 2), keepdim=True)
    return F.conv2d(streaks[None], gaussians[:, None], padding=1, groups=len(streaks))[0]


def _draw_kernels(like: Tensor, generator: Generator) -> Tensor:
    """Draw a random streak for each layer. The batch shares them, as in the reference code."""
    rows, columns, width, blur, coin = uniform((5, LAYERS), like, generator)
    kernels = streak_kernels(
        2 + (5 * rows).floor(),
        2 + (5 * columns).floor(),
        1 + 2 * (width >= 0.6) + 2 * (width >= 0.9),
        0.41 + 0.19 * blur,
    )
    return torch.where(coin[0] < 0.5, kernels.flip(2), kernels)


def _project(strengths: Tensor) -> Tensor:
    """Clamp the strengths to (0, 1], and scale down each tile whose mean exceeds the budget."""
    strengths = strengths.clamp(1e-9, 1)
    height, width = strengths.shape[2:]
    means = F.avg_pool2d(strengths, TILE, ceil_mode=True)
    scales = F.interpolate((STRENGTH_BUDGET / means).clamp_max(1), scale_factor=TILE)
    return strengths * scales[..., :height, :width]

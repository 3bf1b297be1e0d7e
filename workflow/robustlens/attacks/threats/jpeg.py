"""Implements noise in JPEG's cosine domain (Kang et al. 2019), as Cianfarani et al. 2022 use it.

Nothing is quantised. A unit of the latent is half a quantisation step, and eps bounds the latent's
l2 norm.
"""

import math
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from robustlens.attacks.base import IterativeAttack, Search
from robustlens.attacks.search.geometry import direction, require_rgb_grid, shrink_to
from robustlens.attacks.search.randomness import normal, uniform

COORDINATE_LIMIT = 2  # one quantisation step

# ITU-T T.81, tables K.1 and K.2. Rows are vertical frequencies.
LUMA_STEPS = (
    (16, 11, 10, 16, 24, 40, 51, 61),
    (12, 12, 14, 19, 26, 58, 60, 55),
    (14, 13, 16, 24, 40, 57, 69, 56),
    (14, 17, 22, 29, 51, 87, 80, 62),
    (18, 22, 37, 56, 68, 109, 103, 77),
    (24, 35, 55, 64, 81, 104, 113, 92),
    (49, 64, 78, 87, 103, 121, 120, 101),
    (72, 92, 95, 98, 112, 100, 103, 99),
)
CHROMA_STEPS = (
    (17, 18, 24, 47, 99, 99, 99, 99),
    (18, 21, 26, 66, 99, 99, 99, 99),
    (24, 26, 56, 99, 99, 99, 99, 99),
    (47, 66, 99, 99, 99, 99, 99, 99),
    *[(99,) * 8] * 4,
)


@dataclass(frozen=True)
class Jpeg(IterativeAttack):
    """Runs l2 PGD on a latent that is added to the image's JPEG cosine coefficients."""

    step_size: float | None  # None means eps / 25, which gives the paper's step at its budget.

    budget_norm = None

    def search(self, images: Tensor, generator: Generator) -> Search:
        require_rgb_grid(images, 16, "JPEG")
        count, _, height, width = images.shape
        size = height * width * 3 // 2  # full-size luma and two quarter-size chroma planes
        radius = self.eps * uniform((count, 1), images, generator) ** (1 / size)

        length = self.eps / 25 if self.step_size is None else self.step_size

        def step(latent: Tensor, gradient: Tensor) -> Tensor:
            moved = shrink_to(latent + length * direction(gradient), self.eps)
            return moved.clamp(-COORDINATE_LIMIT, COORDINATE_LIMIT)

        start = radius * direction(normal((count, size), images, generator))
        return Search(start, lambda latent: render(images, latent), step)


def render(images: Tensor, latent: Tensor) -> Tensor:
    """Return the images with subsampled chroma, and the latent added to their DCT coefficients."""
    _, _, height, width = images.shape
    luma_basis, chroma_basis = _bases(images.device, images.dtype)
    area = height * width
    luma_latent, blue_latent, red_latent = latent.split([area, area // 4, area // 4], dim=1)
    red, green, blue = images.split(1, dim=1)

    def chroma(plane: Tensor, coefficients: Tensor) -> Tensor:
        noise = _plane(coefficients, chroma_basis, height // 2, width // 2)
        return F.interpolate(F.avg_pool2d(plane, 2) + noise, scale_factor=2, mode="nearest")

    y = 0.299 * red + 0.587 * green + 0.114 * blue + _plane(luma_latent, luma_basis, height, width)
    cb = chroma(-0.168736 * red - 0.331264 * green + 0.5 * blue, blue_latent)
    cr = chroma(0.5 * red - 0.418688 * green - 0.081312 * blue, red_latent)
    rgb = [y + 1.402 * cr, y - 0.344136 * cb - 0.714136 * cr, y + 1.772 * cb]
    return torch.cat(rgb, dim=1).clamp(0, 1)


def _plane(coefficients: Tensor, basis: Tensor, height: int, width: int) -> Tensor:
    """Turn the coefficients of 8x8 blocks into one plane (N, 1, height, width) of pixels."""
    blocks = (coefficients.reshape(-1, 64) @ basis).view(-1, height // 8, width // 8, 8, 8)
    return blocks.transpose(2, 3).reshape(-1, 1, height, width)


@cache
def _bases(device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the cosine bases (64, 64) for luma and for chroma.

    Row k of a basis is the 8x8 pattern that one unit of coefficient k adds, on the [0, 1] scale.
    """
    index = torch.arange(8, dtype=torch.float64)
    dct = 0.5 * torch.cos((2 * index + 1) * index[:, None] * math.pi / 16)
    dct[0] /= math.sqrt(2)
    luma, chroma = (
        (torch.tensor(steps).view(64, 1) * torch.kron(dct, dct) * 0.5 / 255).to(device, dtype)
        for steps in (LUMA_STEPS, CHROMA_STEPS)
    )
    return luma, chroma

"""Synthesises images that excite a feature map, as Kim et al. 2021 do (after Olah et al. 2017).

The loss never divides by the norm of the new activation, so the result is not a reconstruction.
"""

import math
import random
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

STEPS = 512
LEARNING_RATE = 0.05
COLOUR_MIXING = ((0.26, 0.09, 0.02), (0.27, 0.0, -0.05), (0.27, -0.09, 0.03))
ZOOMS = (1, 1, 1, 1, 0.9, 0.95, 1.05, 1.1)
TURNS = (0,) * 5 + tuple(range(-5, 5))  # degrees


def invert(
    body: Callable[[Tensor], Tensor], targets: Tensor, size: int, steps: int = STEPS, seed: int = 0
) -> Tensor:
    """Optimise one image (3, size, size) for each target feature map, to excite that map in `body`.

    All images share the same starting point and the same random transformations.
    """
    smoothing, guard = (0.01, 1e-10) if size <= 32 else (-0.5, 1e-6)  # A negative weight sharpens.
    generator, views = torch.Generator().manual_seed(seed), random.Random(seed)
    start = 0.01 * torch.randn(1, 3, size, size // 2 + 1, 2, generator=generator)
    spectra = start.to(targets).repeat(len(targets), 1, 1, 1, 1).requires_grad_()
    adam = torch.optim.Adam([spectra], LEARNING_RATE)
    squared_norms = (targets.flatten(1).norm(dim=1) + guard) ** 2
    with torch.enable_grad():
        for _ in range(steps):
            images = _render(spectra)
            overlap = (body(_random_view(images, views)) * targets).sum((1, 2, 3))
            roughness = (images - _blurred(images.detach())).square().sum()
            loss = smoothing * roughness - (overlap**3 / squared_norms).sum()
            (spectra.grad,) = torch.autograd.grad(loss, spectra)
            adam.step()
    return _render(spectra.detach())


def _render(spectra: Tensor) -> Tensor:
    """Turn Fourier spectra in a decorrelated colour space into RGB images in [0, 1]."""
    size = spectra.shape[2]
    frequencies = torch.hypot(torch.fft.fftfreq(size)[:, None], torch.fft.rfftfreq(size))
    scaled = torch.view_as_complex(spectra) / frequencies.clamp_min(1 / size).to(spectra)
    planes = torch.fft.irfft2(scaled, (size, size), norm="ortho") / 4
    mixing = spectra.new_tensor(COLOUR_MIXING)
    return torch.einsum("oc,nchw->nohw", mixing / mixing.norm(dim=0).max(), planes).sigmoid()


def _random_view(images: Tensor, views: random.Random) -> Tensor:
    """Pad the images, and apply the same random shifts, zoom and rotation to all of them."""

    def shifted(view: Tensor, reach: int) -> Tensor:
        across, down = views.randrange(reach), views.randrange(reach)
        return F.pad(view, (across, -across, down, -down))

    view = shifted(F.pad(images, [8] * 4, value=0.5), 8)
    side = view.shape[-1]
    zoomed = round(side * views.choice(ZOOMS))
    view = F.pad(F.interpolate(view, zoomed, mode="bilinear"), [max(side - zoomed, 0) // 2] * 4)
    if angle := math.radians(views.choice(TURNS)):
        matrix = [[math.cos(angle), -math.sin(angle), 0], [math.sin(angle), math.cos(angle), 0]]
        grid = F.affine_grid(view.new_tensor([matrix]), [1, *view.shape[1:]], align_corners=False)
        view = F.grid_sample(view, grid.expand(len(view), -1, -1, -1), align_corners=False)
    return F.interpolate(shifted(view, 2), images.shape[2:], mode="bilinear")


def _blurred(images: Tensor) -> Tensor:
    """Blur with a 3x3 mean whose centre counts double, renormalised at the borders."""

    def weighted_sum(planes: Tensor) -> Tensor:
        return planes + F.avg_pool2d(planes, 3, 1, padding=1, divisor_override=1)

    return weighted_sum(images) / weighted_sum(torch.ones_like(images[:1, :1]))

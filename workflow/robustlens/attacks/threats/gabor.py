"""Implements adversarial Gabor noise (Kang et al. 2019), as Cianfarani et al. 2022 use it.

eps is the largest brightening, on the 0-255 scale.
"""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from robustlens.attacks.base import IterativeAttack, Search
from robustlens.attacks.search.randomness import uniform

KERNEL_SIDE = 23
MOST_ORIENTATIONS = 10
START_DENSITY = 1 / 14


@dataclass(frozen=True)
class Gabor(IterativeAttack):
    """Adds Gabor noise: a latent map, which starts sparse, filtered with a random Gabor kernel.

    The variant "reference" follows the reference code, and optimises the positions of the map that
    start at zero. The variant "sparse" optimises the other positions, so the map stays sparse.
    """

    step_size: float
    variant: str

    # As published, only the last iterate counts, and bfloat16 would lead to a different iterate.
    budget_norm, takes_worst_case, may_round = None, False, False

    def search(self, images: Tensor, generator: Generator) -> Search:
        count, _, height, width = images.shape
        orientations, spread, frequency, angle = uniform((4, count), images, generator)
        kernels = gabor_kernels(
            1 + (MOST_ORIENTATIONS * orientations).floor(),
            0.1 + 0.3 * spread,
            3 + 2.75 * frequency,
            math.pi * angle,
        )
        shape = count, 1, height, width
        shuffled = uniform([math.prod(shape)], images, generator).argsort().view(shape)
        support = shuffled < int(math.prod(shape) * START_DENSITY)
        free = ~support if self.variant == "reference" else support

        def step(latent: Tensor, gradient: Tensor) -> Tensor:
            return free * (latent + self.step_size * gradient.sign()).clamp(-1, 1)

        start = support * uniform(shape, images, generator, -1, 1)
        return Search(start, lambda latent: render(images, latent, kernels, self.eps), step)


def gabor_kernels(counts: Tensor, spreads: Tensor, frequencies: Tensor, angles: Tensor) -> Tensor:
    """Return one kernel (1, 23, 23) per image: `counts` evenly rotated waves under a Gaussian."""
    counts, spreads, frequencies, angles = (
        part.view(-1, 1, 1, 1) for part in (counts, spreads, frequencies, angles)
    )
    across = torch.linspace(-0.5, 0.5, KERNEL_SIDE, device=angles.device, dtype=angles.dtype)
    down = across[:, None]
    index = torch.arange(MOST_ORIENTATIONS, device=angles.device).view(1, -1, 1, 1)
    turned = angles + index * math.pi / counts
    waves = torch.cos(2 * math.pi * frequencies * (across * turned.cos() + down * turned.sin()))
    envelope = torch.exp(-(across**2 + down**2) / (2 * (spreads + 0.001) ** 2))
    return envelope * (waves * (index < counts)).sum(1, keepdim=True)


def render(images: Tensor, latent: Tensor, kernels: Tensor, eps: float) -> Tensor:
    """Return the images with the latent's Gabor noise added, scaled to between 0 and eps / 255.

    The statistics that normalise the noise are detached from the gradient, as in the reference
    code.
    """
    plane, tiny = (2, 3), torch.finfo(images.dtype).tiny
    field = _cross_correlate(latent, kernels)
    centred = field - field.detach().mean(plane, keepdim=True)
    size = centred.detach().abs()
    sharpened = centred * 1.001 / (0.001 + size / size.amax(plane, keepdim=True).clamp_min(tiny))
    low = sharpened.detach().amin(plane, keepdim=True)
    span = sharpened.detach().amax(plane, keepdim=True) - low
    noise = (sharpened - low) / torch.where(span > 0, span, 1.0)
    return (images + eps / 255 * noise).clamp(0, 1)


def _cross_correlate(latent: Tensor, kernels: Tensor) -> Tensor:
    """Cross-correlate each image's latent with that image's own kernel.

    An FFT is far faster than a grouped convolution with so wide a kernel.
    """
    height, width = latent.shape[2:]
    margin = KERNEL_SIDE // 2
    padded = height + 2 * margin, width + 2 * margin
    spectrum = torch.fft.rfft2(latent, padded) * torch.fft.rfft2(kernels.flip(2, 3), padded)
    full: Tensor = torch.fft.irfft2(spectrum, padded)
    return full[..., margin : margin + height, margin : margin + width]

"""Tests the JPEG, Snow and Gabor images against values from the code of Cianfarani et al. 2022.

The values are in grey levels.
"""

import pytest
import torch
from torch import nn

from robustlens import attacks
from robustlens.attacks.threats import gabor, jpeg, snow

PIXELS = (0, 0, 0), (1, 5, 20), (2, 20, 5), (0, 31, 17)


@pytest.fixture
def image():
    c, r, q = torch.meshgrid(torch.arange(3), torch.arange(32), torch.arange(32), indexing="ij")
    return ((40 * c + 3 * r + 2 * q + 5 * (r * q % 7)) % 256 / 255)[None]


def assert_rendered(rendered, image, rms, mean, pixels, pixel_tolerance=0.01):
    change = 255 * (rendered - image)
    assert float(change.square().mean().sqrt()) == pytest.approx(rms, abs=0.01)
    assert float(change.mean()) == pytest.approx(mean, abs=0.01)
    levels = [255 * float(rendered[0][place]) for place in PIXELS]
    assert levels == pytest.approx(pixels, abs=pixel_tolerance)


def test_jpeg_without_noise_only_subsamples_colour(image):
    assert_rendered(jpeg.render(image, torch.zeros(1, 1536)), image, 4.159, 0, [0, 105, 160, 137])


def test_jpeg_vector(image):
    latent = 0.5 * torch.sin(0.01 * torch.arange(1536, dtype=torch.float64) ** 2)
    rendered = jpeg.render(image, latent.float()[None])
    assert_rendered(rendered, image, 25.224, -0.224, [0, 104.97, 162.05, 108.35])


def test_snow_vector(image):
    c = torch.arange(7.0)
    kernels = snow.streak_kernels(2 + c % 5, 6 - c % 4, 1 + 2 * (c % 3), torch.full((7,), 0.5))
    sums = [20.170, 31.174, 39.121, 17.957, 37.358, 39.464, 14.953]
    assert kernels.sum((1, 2)).tolist() == pytest.approx(sums, abs=1e-3)
    strengths = (7 * torch.arange(448) % 11 / 25).view(1, 7, 8, 8)
    rendered = snow.render(image, strengths**4, kernels, eps=2)
    assert_rendered(rendered, image, 76.861, 74.861, [67.21, 203.30, 227.27, 213.73])


def test_gabor_vector(image):
    kernel = gabor.gabor_kernels(*torch.tensor([[3.0], [0.25], [4.0], [0.5]]))
    kernel_values = [float(kernel.sum()), float(kernel[0, 0, 11, 11]), float(kernel[0, 0, 9, 14])]
    assert kernel_values == pytest.approx([0.7220, 3, -1.2024], abs=1e-3)
    index = torch.arange(1024)
    latent = (torch.sin(index) * (index % 13 == 0)).view(1, 1, 32, 32)
    rendered = gabor.render(image, latent, kernel, eps=75)
    assert_rendered(rendered, image, 50.221, 35.011, [66.73, 105.03, 160.15, 211.32], 1)


# Snow varies by 3 grey levels between seeds, so two means of 24 draws differ with a standard error
# of 0.9.
@pytest.mark.parametrize(
    ("name", "rms", "mean", "tolerance"),
    [("jpeg", 44.6, 0, 0.3), ("snow", 110.6, 107, 2.6), ("gabor", 52.6, 37.5, 0.3)],
)
def test_fingerprint_on_constant_images(name, rms, mean, tolerance):
    images, labels = torch.full((64, 3, 32, 32), 0.5), torch.zeros(64, dtype=torch.long)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3072, 10))
    start, generator = attacks.make(name, steps=0), torch.Generator().manual_seed(0)
    changes = torch.stack(
        [255 * (start(model, images, labels, generator) - 0.5) for _ in range(24)]
    )
    mean_rms = changes.flatten(1).square().mean(1).sqrt().mean()
    assert float(mean_rms) == pytest.approx(rms, abs=tolerance)
    assert float(changes.mean()) == pytest.approx(mean, abs=tolerance)

"""Random training views of whole batches, made on the batch's device."""

import math

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from robustlens.attacks.geometry import uniform
from robustlens.runtime.devices import to_float_images

PADDING = 4  # pixels
CROP_AREA = (0.08, 1.0)  # share of the image (Szegedy et al. 2015)
CROP_ASPECT = 4 / 3
AUGMIX_GROUP = 4  # images that share one draw of operations


def padded_crop(pixels: Tensor, mirror: bool, generator: Generator) -> Tensor:
    """Zero-pad pixels (N, H, W, 3), crop at random and mirror half, all in one gather."""
    count, height, width, _ = pixels.shape
    device = pixels.device
    top, left, coin = torch.rand((3, count, 1), generator=generator, device=device)
    rows = (top * (2 * PADDING + 1)).long() + torch.arange(height, device=device)
    columns = (left * (2 * PADDING + 1)).long() + torch.arange(width, device=device)
    if mirror:
        columns = torch.where(coin < 0.5, columns.flip(1), columns)
    padded = F.pad(pixels, (0, 0, PADDING, PADDING, PADDING, PADDING))
    images = torch.arange(count, device=device)[:, None, None]
    return to_float_images(padded[images, rows[:, :, None], columns[:, None, :]])


def resized_crop(pixels: Tensor, size: int, mirror: bool, generator: Generator) -> Tensor:
    """A crop of random area and aspect from square uint8 images, resized to `size`."""
    images = to_float_images(pixels)
    count = len(images)
    area = uniform([count], images, generator, *CROP_AREA)
    aspect = (math.log(CROP_ASPECT) * uniform([count], images, generator, -1, 1)).exp()
    width, height = (area * aspect).sqrt().clamp_max(1), (area / aspect).sqrt().clamp_max(1)
    across, down, coin = uniform((3, count), images, generator, -1, 1)
    signed_width = torch.where(coin < 0, -width, width) if mirror else width

    centres = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    x = (across * (1 - width))[:, None] + signed_width[:, None] * centres
    y = (down * (1 - height))[:, None] + height[:, None] * centres
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=-1)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def augmix(images: Tensor) -> Tensor:
    """Hendrycks et al. 2020, without the operations that overlap CIFAR-10-C.

    Draws from torch's global CPU generator, which the trainer seeds for each epoch.
    """
    from torchvision.transforms.v2 import AugMix  # takes seconds to import, and is rarely needed

    transform = AugMix(all_ops=False)
    return torch.cat([transform(group) for group in images.split(AUGMIX_GROUP)])

"""Augments whole batches of training images at random, on the batch's device."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from robustlens.attacks.search.randomness import uniform
from robustlens.runtime.hardware.devices import to_float_images
from robustlens.specs import Recipe

PADDING = 4  # pixels
CROP_AREA = (0.08, 1.0)  # share of the image (Szegedy et al. 2015)
CROP_ASPECT = 4 / 3
AUGMIX_GROUP = 4  # the number of images that share one random choice of operations


def padded_crop(
    pixels: Tensor,
    mirror: bool,
    generator: Generator,
    batch_size: int | None = None,
    rows: slice = slice(None),
    padding: str = "zeros",
) -> Tensor:
    """Pad pixels (N, H, W, C), crop them at random and mirror half of them, in one gather.

    `pixels` may be only some `rows` of a batch of `batch_size`. They then get the random draws that
    those rows would get in the whole batch.
    """
    count, height, width, _ = pixels.shape
    device = pixels.device
    draws = torch.rand((3, batch_size or count, 1), generator=generator, device=device)
    top, left, coin = draws[:, rows]
    down = (top * (2 * PADDING + 1)).long() + torch.arange(height, device=device)
    across = (left * (2 * PADDING + 1)).long() + torch.arange(width, device=device)
    if mirror:
        across = torch.where(coin < 0.5, across.flip(1), across)
    if padding == "reflect":
        down, across = _reflected(down - PADDING, height), _reflected(across - PADDING, width)
    else:
        pixels = F.pad(pixels, (0, 0, PADDING, PADDING, PADDING, PADDING))
    images = torch.arange(count, device=device)[:, None, None]
    return to_float_images(pixels[images, down[:, :, None], across[:, None, :]])


def _reflected(positions: Tensor, side: int) -> Tensor:
    """Fold positions back at the first and the last pixel, which are not repeated."""
    last = max(side - 1, 1)
    return (last - (positions % (2 * last) - last).abs()).clamp_max(side - 1)


def resized_crop(
    pixels: Tensor,
    size: int,
    mirror: bool,
    generator: Generator,
    batch_size: int | None = None,
    rows: slice = slice(None),
) -> Tensor:
    """Crop square images to a random area and aspect ratio, and resize the crops to `size`.

    `batch_size` and `rows` are as in `padded_crop`.
    """
    images = to_float_images(pixels)
    count = batch_size or len(images)
    area = uniform([count], images, generator, *CROP_AREA)[rows]
    aspect = (math.log(CROP_ASPECT) * uniform([count], images, generator, -1, 1)[rows]).exp()
    width, height = (area * aspect).sqrt().clamp_max(1), (area / aspect).sqrt().clamp_max(1)
    across, down, coin = uniform((3, count), images, generator, -1, 1)[:, rows]
    signed_width = torch.where(coin < 0, -width, width) if mirror else width

    centres = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    x = (across * (1 - width))[:, None] + signed_width[:, None] * centres
    y = (down * (1 - height))[:, None] + height[:, None] * centres
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=-1)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)


def augmix(images: Tensor) -> Tensor:
    """Apply AugMix (Hendrycks et al. 2020), without the operations that overlap CIFAR-10-C.

    This draws from torch's global CPU generator, which the trainer seeds for each epoch.
    """
    from torchvision.transforms.v2 import AugMix  # takes seconds to import, and is rarely needed

    transform = AugMix(all_ops=False)
    return torch.cat([transform(group) for group in images.split(AUGMIX_GROUP)])


def distorted(images: Tensor, recipe: Recipe) -> Tensor:
    """Apply RandAugment (Cubuk et al. 2020) and random erasing (Zhong et al. 2020)."""
    from torchvision.transforms import v2

    steps = [v2.RandAugment(magnitude=recipe.rand_augment)] * bool(recipe.rand_augment)
    transform = v2.Compose([*steps, v2.RandomErasing(recipe.erasing)])
    return torch.stack([transform(image) for image in images]).clamp_(0, 1)


def mixed(
    images: Tensor, labels: Tensor, classes: int, recipe: Recipe, random: np.random.RandomState
) -> tuple[Tensor, Tensor]:
    """Mix each image with another of its batch, by CutMix (Yun et al. 2019) or mixup.

    If the recipe has both, a coin toss chooses for each batch. The labels become probabilities.
    """
    others = torch.from_numpy(random.permutation(len(images))).to(images.device)
    if recipe.cutmix and not (recipe.mixup and random.rand() < 0.5):
        side = math.sqrt(1 - random.rand())  # of the box, as a share of the image's
        down, across = (_span(side * length, length, random) for length in images.shape[2:])
        images, pasted = images.clone(), images[others, :, down, across]
        images[:, :, down, across] = pasted
        share = pasted[0].numel() / images[0].numel()  # The borders may have cut the box.
    else:
        share = float(random.beta(recipe.mixup, recipe.mixup))
        images = torch.lerp(images, images[others], share)
    probabilities = _probabilities(labels, classes)
    return images, torch.lerp(probabilities, probabilities[others], share)


def smoothed(labels: Tensor, classes: int, share: float) -> Tensor:
    """Spread `share` of each label over all classes, as `F.cross_entropy` does."""
    return (1 - share) * _probabilities(labels, classes) + share / classes


def _span(width: float, length: int, random: np.random.RandomState) -> slice:
    """Return one side of a CutMix box, `width` long, around a random centre within `length`."""
    centre = random.rand() * length
    return slice(max(round(centre - width / 2), 0), round(centre + width / 2))


def _probabilities(labels: Tensor, classes: int) -> Tensor:
    if labels.ndim == 2:
        return labels
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()

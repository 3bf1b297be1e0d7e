"""Checks of a user's images and labels, made before any work starts."""

import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.runtime import device_of

RANGE_TOLERANCE = 1e-5  # rounding left by resizing or by undoing a standardisation


def check_images(images: Tensor) -> None:
    if images.ndim != 4 or not len(images) or not images.is_floating_point():
        raise RobustlensError(
            f"Images must be a float tensor (N, C, H, W), not {images.dtype} "
            f"{tuple(images.shape)}. Divide 8-bit pixels by 255."
        )
    low, high = (float(value) for value in images.detach().aminmax())
    if not (low >= -RANGE_TOLERANCE and high <= 1 + RANGE_TOLERANCE):
        raise RobustlensError(
            f"Images must lie in [0, 1], but range over [{low:.3g}, {high:.3g}]. "
            "Standardise them inside the model, not beforehand."
        )


def check_labels(labels: Tensor, images: int, classes: int) -> None:
    if labels.shape != (images,) or labels.is_floating_point():
        raise RobustlensError(
            f"Labels must be one class index per image: got {labels.dtype} "
            f"{tuple(labels.shape)} for {images} images."
        )
    if labels.min() < 0 or labels.max() >= classes:
        raise RobustlensError(
            f"Labels range over {int(labels.min())}..{int(labels.max())}, but the model's "
            f"classes are 0..{classes - 1}."
        )


@torch.no_grad()
def count_classes(model: nn.Module, images: Tensor) -> int:
    return int(model(images[:1].to(device_of(model, images.device), copy=True)).shape[1])

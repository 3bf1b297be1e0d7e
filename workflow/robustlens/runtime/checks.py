"""Checks of a user's images and labels, made before any work starts."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.runtime.devices import as_input, device_of
from robustlens.runtime.modes import measuring, private_random_state
from robustlens.runtime.outputs import logits_of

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


def check_class_count(named: int, outputs: int) -> None:
    if named != outputs:
        raise RobustlensError(
            f"The images have {named} classes but the model has {outputs}, so their labels do not "
            "correspond. Give each class's output under `classes`."
        )


@torch.no_grad()
def check_takes(model: nn.Module, images: Tensor, name: str) -> None:
    try:
        with measuring(model):
            model(as_input(model, images[:2]))
    except (RuntimeError, ValueError, TypeError, AssertionError) as error:
        raise RobustlensError(
            f"{name} fails on images of shape {tuple(images.shape[1:])}: {error}. Give the size "
            "that it was made for."
        ) from error


@torch.no_grad()
def count_classes(model: nn.Module, images: Tensor) -> int:
    with measuring(model):
        return logits_of(model(as_input(model, images[:1]))).shape[1]


def check_gradient(model: nn.Module, images: Tensor) -> None:
    with torch.enable_grad():
        if not model(images[:1].clone().requires_grad_().clone()).requires_grad:
            raise RobustlensError(
                "The model gives no gradient for its input, and attacks need one. Remove "
                "torch.no_grad() and detach() from its forward pass."
            )


@contextmanager
def classifying(model: nn.Module, images: Tensor, labels: Tensor) -> Iterator[int]:
    """Inside, the model is `measuring` and returns bare logits. Gives the number of classes."""
    device = device_of(model, images.device)
    with measuring(model), private_random_state(device), ExitStack() as hooks:
        with torch.no_grad():
            first, again = (model(as_input(model, images[:2])) for _ in range(2))
        logits = logits_of(first)
        if logits.dtype in (torch.float16, torch.bfloat16):
            raise RobustlensError("Half precision rounds an attack away. Pass model.float().")
        check_labels(labels, len(images), logits.shape[1])
        if (logits - logits_of(again)).abs().max() > 1e-5 + 1e-4 * logits.abs().max():
            message = "The model is random, so an attack overstates its robustness."
            warnings.warn(message, stacklevel=1)
        if logits.min() >= 0 and (logits.sum(1) - 1).abs().max() < 1e-4:
            message = "The model returns probabilities, which weakens attacks. Drop its softmax."
            warnings.warn(message, stacklevel=1)
        if logits is not first:
            hook = model.register_forward_hook(lambda _module, _inputs, output: logits_of(output))
            hooks.enter_context(hook)
        yield logits.shape[1]

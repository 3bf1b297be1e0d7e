"""Checks a user's images and model before any work starts."""

import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError, UnmeasurableError
from robustlens.runtime.modes import private_generators

RANGE_TOLERANCE = 1e-5  # rounding left by resizing or by undoing a standardisation
REPEATS = 24  # how often a network that draws random numbers is run again, to see if outputs vary
# How far the rest of a batch may move an image's logits, as a share of the largest logit.
# Quantising a batch by its own range moves them less than this.
BATCH_TOLERANCE = 0.02


def check_images(images: Tensor) -> None:
    """Refuse images unless they are a non-empty float tensor (N, C, H, W) in [0, 1]."""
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


def check_class_count(named: int, outputs: int, remedy: str = "") -> None:
    """Refuse a model whose number of `outputs` differs from the number of `named` classes."""
    if named != outputs:
        remedy = remedy or "Give each class's output under `classes`, as in {cat: 281, dog: 207}."
        raise RobustlensError(
            f"The images have {named} classes but the model has {outputs}, so their labels do not "
            f"correspond. {remedy}"
        )


@torch.no_grad()
def is_random(classifier: nn.Module, images: Tensor) -> bool:
    """Return whether the classifier's output varies between calls on the same images."""
    return not _is_repeatable(lambda: [classifier(images[:2].clone())], images.device)


@torch.no_grad()
def check_not_random(classifier: nn.Module, images: Tensor) -> None:
    """Refuse a classifier whose output varies between calls on the same images."""
    check_repeatable(lambda: [classifier(images[:2].clone())], images.device)


@torch.no_grad()
def check_batch_independence(classifier: nn.Module, images: Tensor) -> None:
    """Refuse a model whose output for an image depends on the rest of its batch.

    Attacks drop the images on which they have succeeded, so a batch changes during an attack.
    """

    def beside(companion: Tensor) -> Tensor:
        with private_generators(images.device):  # A random model gets the same draws each time.
            logits: Tensor = classifier(torch.cat([images[:1], images[:1] / 2, companion]))[:2]
        return logits.nan_to_num(0, 0, 0)

    dark, bright = beside(images[:1] / 8), beside(1 - images[:1] / 8)
    differs = (dark - bright).abs().max() > BATCH_TOLERANCE * dark.abs().max()
    if differs and _are_alike(dark, beside(images[:1] / 8)):
        raise UnmeasurableError(
            "The model's answer for an image depends on the other images of its batch, as with a "
            "batch norm without running statistics, so an image has no robustness of its own. "
            "Give the model fixed statistics."
        )


def check_repeatable(run: Callable[[], Sequence[Tensor]], device: torch.device) -> None:
    """Refuse a network if repeated calls of `run` give different results.

    `run` passes a few images through the network, and returns the outputs to compare.
    """
    if not _is_repeatable(run, device):
        raise UnmeasurableError(
            "The model is random even in evaluation mode, so no two measurements of it would "
            "agree. Turn off its noise, dropout or masking."
        )


def _is_repeatable(run: Callable[[], Sequence[Tensor]], device: torch.device) -> bool:
    """Return whether `run` gives the same outputs each time.

    A network that draws random numbers may make the same choice twice by chance, so it is run
    `REPEATS` more times. Any other network is run once more.
    """
    before, first = _random_states(device), run()
    reruns = (run() for _ in range(REPEATS if _random_states(device) != before else 1))
    return all(
        len(outputs) == len(first) and all(map(_are_alike, first, outputs)) for outputs in reruns
    )


def _are_alike(first: Tensor, again: Tensor) -> bool:
    """Return whether two outputs agree up to rounding. A GPU may sum in another order each time."""
    if first.shape != again.shape or not first.numel():
        return first.shape == again.shape
    first, again = (output.double().nan_to_num(0, 0, 0) for output in (first, again))
    return bool((first - again).abs().max() <= 1e-5 * first.abs().max())


def _random_states(device: torch.device) -> tuple[object, ...]:
    on_gpu = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    states = (state.numpy().tobytes() for state in (torch.get_rng_state(), *on_gpu))
    return *states, random.getstate(), repr(np.random.get_state())

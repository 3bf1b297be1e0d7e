"""Gives images the channels that a network accepts, and checks that it accepts them at all."""

import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.runtime.hardware.devices import as_input
from robustlens.runtime.hardware.memory import is_out_of_memory
from robustlens.runtime.modes import measuring

# The errors that networks raise for images of the wrong shape.
MISFITS = (RuntimeError, ValueError, TypeError, AssertionError)


def with_accepted_channels(network: nn.Module, images: Tensor) -> Tensor:
    """Return the images, reduced to one channel if they are grey and the network needs that.

    Grey images are stored as RGB, with three equal channels.
    """
    looks_grey = images.ndim == 4 and images.shape[1] == 3 and _is_grey(images[:1])
    if looks_grey and _is_grey(images) and _failure(network, images):
        return images if _failure(network, images[:, :1]) else images[:, :1].contiguous()
    return images


def check_takes(network: nn.Module, images: Tensor, name: str) -> None:
    """Refuse a network that fails on these images. The error calls the network `name`."""
    if error := _failure(network, with_accepted_channels(network, images)):
        raise RobustlensError(
            f"{name} fails on images of shape {tuple(images.shape[1:])}: {error}. Give the size "
            "that it was made for and, if it takes one channel, grey images."
        ) from error


def _is_grey(images: Tensor) -> bool:
    return bool((images == images[:, :1]).all())


@torch.no_grad()
def _failure(network: nn.Module, images: Tensor) -> Exception | None:
    """Return the error that the network raises on the first two images, or None if it runs."""
    try:
        with measuring(network):
            network(as_input(network, images[:2]))
    except MISFITS as error:
        if is_out_of_memory(error):
            raise
        return error
    return None

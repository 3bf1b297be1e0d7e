"""What a network's layers are called, and which axes of their outputs are spatial."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

COMPILED = "_orig_mod"  # torch.compile keeps the original under this name
SMALLEST_SHIFT = 0.1  # of a response along an axis that runs from -1 to 1


def named_layers(network: nn.Module) -> dict[str, nn.Module]:
    """As `named_modules`, with the names that the layers have uncompiled. The network is ""."""
    return {
        ".".join(part for part in name.split(".") if part != COMPILED): module
        for name, module in network.named_modules()
    }


def channel_axes(
    outputs_of: Callable[[Tensor], Mapping[str, Tensor]], images: Tensor
) -> dict[str, int]:
    """Of each output with one row per image: 1 for maps (N, C, H, W), and -1 for (N, H, W, C).

    Sizes cannot tell, since C may equal H. But when noise moves from one side of the image to the
    other, the response moves along a spatial axis and not along the channels.
    """
    image = images[:1].detach().cpu()
    low, high = (image.min(), image.max()) if image.min() < image.max() else (0, 1)
    noise = low + (high - low) * torch.rand(image.shape, generator=torch.Generator().manual_seed(0))
    down, across = (torch.arange(side) < side / 2 for side in image.shape[2:])
    halves = down[:, None], ~down[:, None], across, ~across
    probe = torch.cat([image, *(torch.where(half, noise.to(image), image) for half in halves)])
    return {
        name: _channel_axis(output, image.shape[3] / image.shape[2])
        for name, output in outputs_of(probe.to(images.device)).items()
        if output.ndim in (3, 4)
    }


def _channel_axis(output: Tensor, aspect: float) -> int:
    response = (output[1:].double() - output[:1].double()).square().nan_to_num(0, 0, 0)
    # For each axis, how far the response moves from top to bottom, and from left to right.
    centres = torch.stack([_centres(response, axis) for axis in range(1, output.ndim)])
    down, across = (centres[:, 0::2] - centres[:, 1::2]).abs().T.tolist()
    if output.ndim == 3:  # Tokens (N, L, C) are the usual form, and (N, C, L) the exception.
        first, last = down[1] + across[1], down[0] + across[0]
        return 1 if first > max(SMALLEST_SHIFT, 2 * last) else -1
    first, last = down[1] + across[2], down[0] + across[1]
    if min(output.shape[1:]) > 1 and max(first, last) > max(SMALLEST_SHIFT, 2 * min(first, last)):
        return 1 if first > last else -1
    # Only the proportions are left to go by.
    _, one, two, three = output.shape
    rounding = 0 if aspect == 1 else max(aspect, 1)
    return -1 if abs(two - aspect * one) <= rounding < abs(three - aspect * two) else 1


def _centres(response: Tensor, axis: int) -> Tensor:
    profile = response.movedim(axis, 1).flatten(2).sum(2).cpu()
    places = torch.linspace(-1, 1, profile.shape[1], dtype=profile.dtype)
    return (profile @ places / profile.sum(1)).nan_to_num()

"""What a network's layers and blocks are called, and which axes of their outputs are spatial."""

from collections import Counter
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

WRAPPED = "_orig_mod"  # torch.compile keeps the original under this name, and so do our wrappers
LEAST_TREND = 0.03
MOST_STAGES = 5


def named_layers(network: nn.Module) -> dict[str, nn.Module]:
    """As `named_modules`, with the names that the layers have unwrapped. The network is ""."""
    return {
        ".".join(part for part in name.split(".") if part != WRAPPED): module
        for name, module in network.named_modules()
    }


def channel_axes(
    outputs_of: Callable[[Tensor], Mapping[str, Tensor]], images: Tensor
) -> dict[str, int]:
    """Of each output with one row per image: 1 for maps (N, C, H, W), and -1 for (N, H, W, C).

    Sizes cannot tell, since C may equal H. But when noise moves from one side of the image to the
    other, the response moves along a spatial axis and not along the channels.
    """
    brightest = int(images.mean((1, 2, 3)).argmax())  # which is the same one in any order
    image = images[brightest, None].detach().cpu()
    low, high = (image.min(), image.max()) if image.min() < image.max() else (0, 1)
    noise = low + (high - low) * torch.rand(image.shape, generator=torch.Generator().manual_seed(0))
    down, across = (torch.arange(side) < side / 2 for side in image.shape[2:])
    halves = down[:, None], ~down[:, None], across, ~across
    probe = torch.cat([image, *(torch.where(half, noise.to(image), image) for half in halves)])
    axes: dict[str, int] = {}
    by_shape: dict[torch.Size, int] = {}  # A deep layer sees all of the image, and shows little.
    for name, output in outputs_of(probe.to(images.device)).items():
        if output.ndim in (3, 4):
            usual = by_shape.get(output.shape) or _by_proportions(output, image)
            axes[name] = by_shape[output.shape] = _channel_axis(output, usual)
            if output.ndim == 3:
                by_shape.setdefault(output.mT.shape, -axes[name])
    return axes


def _by_proportions(output: Tensor, images: Tensor) -> int:
    """Tokens (N, L, C) are the usual form, and so are maps (N, C, H, W)."""
    if output.ndim == 3:
        return -1
    aspect = images.shape[3] / images.shape[2]
    _, one, two, three = output.shape
    rounding = 0 if aspect == 1 else max(aspect, 1)
    return -1 if abs(two - aspect * one) <= rounding < abs(three - aspect * two) else 1


def _channel_axis(output: Tensor, usual: int) -> int:
    top, bottom, left, right = (output[1:].double() - output[:1].double()).abs().cpu()
    down, across = _trends(top, bottom), _trends(left, right)
    if output.ndim == 3:
        evidence = {1: down[1], -1: down[0]}
    else:
        evidence = {1: min(down[1], across[2]), -1: min(down[0], across[1])}
    # What chance alone gives falls with the root of the number of values.
    needed = max(2 * evidence[usual], LEAST_TREND, 1.5 / top.numel() ** 0.5)
    return -usual if evidence[-usual] > needed else usual


def _trends(early: Tensor, late: Tensor) -> list[float]:
    """For each axis, up to about 1/2 if the first response lies at its start and the other after.

    Each value counts alike, since a few of a transformer's are far larger than the rest.
    """
    contrast = ((late - early) / (late + early)).nan_to_num(0, 0, 0)
    profiles = (contrast.movedim(axis, 0).flatten(1).mean(1) for axis in range(contrast.ndim))
    return [
        float((one * torch.linspace(-1, 1, len(one))).mean()) * (len(one) > 1) for one in profiles
    ]


def blocks_of(network: nn.Module) -> list[str]:
    """The outermost numbered modules that have parts, of a type that recurs.

    So a ResNet's are its residual units, and not the few stages that hold them.
    """
    numbered = {
        name: type(module)
        for name, module in named_layers(network).items()
        if name.rpartition(".")[2].isdecimal() and not is_leaf(module)
        if type(module) not in (nn.Sequential, nn.ModuleList)
    }
    counts = Counter(numbered.values())
    least = min(max(counts.values(), default=0), MOST_STAGES + 1)
    names = [name for name, kind in numbered.items() if counts[kind] >= least]
    return [name for name in names if not name.startswith(tuple(f"{one}." for one in names))]


def is_leaf(module: nn.Module) -> bool:
    """Attention has a child, but reads its weights and never calls it."""
    children = dict(module.named_children()).keys() - {"parametrizations"}
    return isinstance(module, nn.MultiheadAttention) or not children

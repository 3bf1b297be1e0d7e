"""Names a network's layers and blocks, and finds which axes of their outputs are spatial."""

from collections import Counter
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

WRAPPED = "_orig_mod"  # torch.compile keeps the original under this name, and so do our wrappers
LEAST_TREND = 0.03  # the weakest trend (see `_trends`) that can overrule the usual channel axis
MOST_STAGES = 5  # A type of module that occurs more often than this is a block, not a stage.


def named_layers(network: nn.Module) -> dict[str, nn.Module]:
    """Return the network's modules by name, without the prefixes that wrappers add.

    As in `named_modules`, the network itself has the empty name.
    """
    return {
        ".".join(part for part in name.split(".") if part != WRAPPED): module
        for name, module in network.named_modules()
    }


def channel_axes(
    outputs_of: Callable[[Tensor], Mapping[str, Tensor]], images: Tensor
) -> dict[str, int]:
    """Return the channel axis of each 3-D or 4-D output: 1 for (N, C, H, W), -1 for (N, H, W, C).

    `outputs_of` maps images to named outputs that have one row per image. Shapes alone cannot
    identify the axis, since C may equal H. But when noise moves from one side of the image to the
    other, the response moves along a spatial axis and not along the channels.
    """
    brightest = int(images.mean((1, 2, 3)).argmax())  # the same image in any order of the batch
    image = images[brightest, None].detach().cpu()
    low, high = (image.min(), image.max()) if image.min() < image.max() else (0, 1)
    noise = low + (high - low) * torch.rand(image.shape, generator=torch.Generator().manual_seed(0))
    down, across = (torch.arange(side) < side / 2 for side in image.shape[2:])
    halves = down[:, None], ~down[:, None], across, ~across
    probe = torch.cat([image, *(torch.where(half, noise.to(image), image) for half in halves)])
    axes: dict[str, int] = {}
    # A deep layer sees the whole image and so gives little evidence. It defaults to the axis of an
    # earlier output of the same shape.
    by_shape: dict[torch.Size, int] = {}
    for name, output in outputs_of(probe.to(images.device)).items():
        if output.ndim in (3, 4):
            usual = by_shape.get(output.shape) or _by_proportions(output, image)
            axes[name] = by_shape[output.shape] = _channel_axis(output, usual)
            if output.ndim == 3:
                by_shape.setdefault(output.mT.shape, -axes[name])
    return axes


def _by_proportions(output: Tensor, images: Tensor) -> int:
    """Guess the channel axis from the output's shape alone.

    Tokens are assumed to be (N, L, C). Maps are assumed to be (N, C, H, W), unless the
    channels-last layout alone matches the images' aspect ratio.
    """
    if output.ndim == 3:
        return -1
    aspect = images.shape[3] / images.shape[2]
    _, size1, size2, size3 = output.shape
    rounding = 0 if aspect == 1 else max(aspect, 1)
    return -1 if abs(size2 - aspect * size1) <= rounding < abs(size3 - aspect * size2) else 1


def _channel_axis(output: Tensor, usual: int) -> int:
    """Return the `usual` channel axis, unless the responses to noise clearly favour the other.

    The rows of `output` are for the clean image, and then for noise in its top, bottom, left and
    right halves.
    """
    top, bottom, left, right = (output[1:].double() - output[:1].double()).abs().cpu()
    down, across = _trends(top, bottom), _trends(left, right)
    if output.ndim == 3:
        evidence = {1: down[1], -1: down[0]}
    else:
        evidence = {1: min(down[1], across[2]), -1: min(down[0], across[1])}
    # A trend that is due to chance shrinks with the square root of the number of values.
    needed = max(2 * evidence[usual], LEAST_TREND, 1.5 / top.numel() ** 0.5)
    return -usual if evidence[-usual] > needed else usual


def _trends(early: Tensor, late: Tensor) -> list[float]:
    """Measure for each axis how far the response `late` lies after the response `early`.

    A trend is up to about 1/2 if `early` is at the start of the axis and `late` is at its end. Each
    value is normalised to count equally, since a few of a transformer's activations are far larger
    than the rest.
    """
    contrast = ((late - early) / (late + early)).nan_to_num(0, 0, 0)
    profiles = (contrast.movedim(axis, 0).flatten(1).mean(1) for axis in range(contrast.ndim))
    return [
        float((profile * torch.linspace(-1, 1, len(profile))).mean()) * (len(profile) > 1)
        for profile in profiles
    ]


def blocks_of(network: nn.Module) -> list[str]:
    """Return the names of the network's repeated blocks.

    A block is an outermost numbered module that has submodules, and whose type is the most common
    or occurs more than `MOST_STAGES` times. So a ResNet's blocks are its residual units, and not
    the few stages that hold them.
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
    return [name for name in names if not name.startswith(tuple(f"{outer}." for outer in names))]


def is_leaf(module: nn.Module) -> bool:
    """Return whether the module is a single layer, with no submodules that it calls.

    `nn.MultiheadAttention` has a child, but only reads that child's weights and never calls it.
    """
    children = dict(module.named_children()).keys() - {"parametrizations"}
    return isinstance(module, nn.MultiheadAttention) or not children

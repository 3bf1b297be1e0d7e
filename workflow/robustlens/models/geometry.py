"""A network's size from its name alone, for planning without torch. Heads are left out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from robustlens.models.names import (
    PUBLISHED_WIDTH,
    RESNET,
    RESNET_STAGES,
    VGG,
    VGG_BLOCKS,
    WIDE_RESNET,
)


@dataclass(frozen=True)
class Geometry:
    """All but `weights` and `taps` are for one image."""

    weights: int
    taps: int
    flops: int  # of a forward pass
    values: int  # in all taps together
    widest: int  # values in the largest tap
    last: int  # values in the last feature map


@dataclass(frozen=True)
class _Convolution:
    inputs: int
    outputs: int
    kernel: int
    side: int  # of its output
    taps: int = 3  # its own, and its batch norm's and ReLU's


@cache
def geometry(arch: str, side: int) -> Geometry:
    if match := RESNET.fullmatch(arch):
        found = _resnet(int(match["depth"]), int(match["width"] or PUBLISHED_WIDTH), side)
    elif match := VGG.fullmatch(arch):
        found = _vgg(int(match["width"] or PUBLISHED_WIDTH), side)
    else:
        match = WIDE_RESNET.fullmatch(arch)
        assert match is not None
        found = _wide_resnet(int(match["depth"]), int(match["width"]), side)
    layers = list(found)
    weights = [layer.inputs * layer.outputs * layer.kernel**2 for layer in layers]
    values = [layer.outputs * layer.side**2 for layer in layers]
    return Geometry(
        weights=sum(weights),
        taps=sum(layer.taps for layer in layers) + 2,  # the average pool and the classifier
        flops=sum(2 * count * layer.side**2 for count, layer in zip(weights, layers, strict=True)),
        values=sum(count * layer.taps for count, layer in zip(values, layers, strict=True)),
        widest=max(values),
        last=values[-1],
    )


def _wide_resnet(depth: int, width: int, side: int) -> Iterator[_Convolution]:
    channels = 16
    yield _Convolution(3, channels, 3, side)
    for block in range(3):
        outputs, size = 16 * width * 2**block, math.ceil(side / 2**block)
        if channels != outputs:
            yield _Convolution(channels, outputs, 1, size, taps=1)
        for _ in range((depth - 4) // 3):
            yield _Convolution(channels, outputs, 3, size)
            channels = outputs


def _resnet(depth: int, width: int, side: int) -> Iterator[_Convolution]:
    channels = width
    yield _Convolution(3, width, 7, math.ceil(side / 2))
    for stage, units in enumerate(RESNET_STAGES[depth]):
        inner, size = width * 2**stage, math.ceil(side / 2 ** (stage + 2))
        shapes = [(inner, 1), (inner, 3), (4 * inner, 1)] if depth == 50 else [(inner, 3)] * 2
        if channels != shapes[-1][0]:
            yield _Convolution(channels, shapes[-1][0], 1, size, taps=2)
        for outputs, kernel in shapes * units:
            yield _Convolution(channels, outputs, kernel, size)
            channels = outputs


def _vgg(width: int, side: int) -> Iterator[_Convolution]:
    channels = 3
    for block, (convolutions, factor) in enumerate(VGG_BLOCKS):
        for number in range(1, convolutions + 1):
            pooled = number == convolutions
            yield _Convolution(channels, factor * width, 3, side // 2**block, 3 + pooled)
            channels = factor * width

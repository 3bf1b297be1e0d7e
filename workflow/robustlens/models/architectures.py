"""Networks by name."""

import re
from collections.abc import Sequence

from torch import nn

from robustlens.errors import RobustlensError
from robustlens.models.layers import Standardize
from robustlens.models.resnet import ResNet
from robustlens.models.wide_resnet import WideResNet

DEEPMIND_MEAN = (0.4914, 0.4822, 0.4465)
DEEPMIND_STD = (0.2471, 0.2435, 0.2616)


def build(
    arch: str,
    classes: int = 10,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> nn.Module:
    """A freshly initialised network. With `mean` or `std` it standardises its own input."""
    standardize = Standardize(mean or [0.0], std or [1.0]) if mean or std else None
    name = arch.lower()
    if match := re.fullmatch(r"(dm-)?wrn-(\d+)-(\d+)", name):
        deepmind = bool(match[1])
        if deepmind and standardize is None:
            standardize = Standardize(DEEPMIND_MEAN, DEEPMIND_STD)
        return WideResNet(int(match[2]), int(match[3]), classes, deepmind, standardize)
    if match := re.fullmatch(r"resnet-?(18|50)(?:-w([1-9]\d*))?", name):
        return ResNet(int(match[1]), int(match[2] or 64), classes, standardize)
    raise RobustlensError(
        f"Unknown architecture '{arch}'. Use wrn-DEPTH-WIDTH (such as wrn-28-10), "
        "dm-wrn-DEPTH-WIDTH, resnet-18 or resnet-50 (narrowed as in resnet-18-w16)."
    )

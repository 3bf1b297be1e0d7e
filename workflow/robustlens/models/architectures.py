"""Networks by name."""

from collections.abc import Sequence

from torch import nn

from robustlens.models.layers import Standardize
from robustlens.models.names import RESNET, WIDE_RESNET, check_architecture
from robustlens.models.resnet import PUBLISHED_WIDTH, ResNet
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
    name = check_architecture(arch)
    if match := RESNET.fullmatch(name):
        width = int(match["width"] or PUBLISHED_WIDTH)
        return ResNet(int(match["depth"]), width, classes, standardize)
    match = WIDE_RESNET.fullmatch(name)
    assert match is not None
    deepmind = bool(match["deepmind"])
    if deepmind and standardize is None:
        standardize = Standardize(DEEPMIND_MEAN, DEEPMIND_STD)
    return WideResNet(int(match["depth"]), int(match["width"]), classes, deepmind, standardize)

"""Networks by name."""

from collections.abc import Sequence

from torch import nn

from robustlens.models.layers import Standardize
from robustlens.models.names import PUBLISHED_WIDTH, RESNET, VGG, WIDE_RESNET, check_architecture
from robustlens.models.resnet import ResNet
from robustlens.models.vgg import Vgg
from robustlens.models.wide_resnet import WideResNet

# The input's mean and standard deviation in DeepMind's networks and the bottleneck paper's.
STANDARDS = {
    "dm-": ([0.4914, 0.4822, 0.4465], [0.2471, 0.2435, 0.2616]),
    "ib-": ([0.5], [0.25]),
}
BOTTLENECK_DROPOUT = 0.3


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
    if match := VGG.fullmatch(name):
        width = int(match["width"] or PUBLISHED_WIDTH)
        return Vgg(width, classes, standardize or Standardize(*STANDARDS["ib-"]))
    match = WIDE_RESNET.fullmatch(name)
    assert match is not None
    form, depth, width = match["form"], int(match["depth"]), int(match["width"])
    if form and standardize is None:
        standardize = Standardize(*STANDARDS[form])
    dropout = BOTTLENECK_DROPOUT if form == "ib-" else 0.0
    return WideResNet(depth, width, classes, form == "dm-", standardize, dropout)

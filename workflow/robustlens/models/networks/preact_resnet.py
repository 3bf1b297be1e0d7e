"""Defines PreActResNet-18 (He et al. 2016) for 32 x 32 images.

The layer names are those of its published checkpoints.
"""

from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from robustlens.models.networks.layers import PooledHead, Standardize

WIDTHS = (64, 128, 256, 512)


class PreActUnit(nn.Module):
    """A `PreActUnit` is a residual unit with batch norm and ReLU before each convolution."""

    def __init__(self, inputs: int, width: int, raw_shortcut: bool) -> None:
        super().__init__()
        stride, self.raw_shortcut = 1 if inputs == width else 2, raw_shortcut
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.shortcut = None
        if inputs != width:
            self.shortcut = nn.Sequential(nn.Conv2d(inputs, width, 1, stride, bias=False))

    def forward(self, features: Tensor) -> Tensor:
        activated = F.relu(self.bn1(features))
        residual: Tensor = self.conv2(F.relu(self.bn2(self.conv1(activated))))
        if self.shortcut is not None:
            features = self.shortcut(features if self.raw_shortcut else activated)
        return residual + features


class PreActResNet(nn.Module):
    """A `PreActResNet` is a ResNet-18 whose units activate before they convolve.

    The shortcut convolutions read the activated input (Rice et al. 2020), or with `raw_shortcut`
    the raw input (Wong et al. 2020). Both variants have the same tensors, so a checkpoint of either
    loads into the other without an error.
    """

    def __init__(
        self, classes: int = 10, standardize: Standardize | None = None, raw_shortcut: bool = False
    ) -> None:
        super().__init__()
        self.standardize = standardize
        self.conv1 = nn.Conv2d(3, WIDTHS[0], 3, 1, 1, bias=False)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(
                PreActUnit(inputs, width, raw_shortcut), PreActUnit(width, width, raw_shortcut)
            )
            for inputs, width in zip((WIDTHS[0], *WIDTHS), WIDTHS, strict=False)
        )
        self.bn = nn.BatchNorm2d(WIDTHS[-1])
        self.relu = nn.ReLU()
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.linear = nn.Linear(WIDTHS[-1], classes)

    def forward(self, images: Tensor) -> Tensor:
        if self.standardize is not None:
            images = self.standardize.apply_to(images)
        features = self.layer4(self.layer3(self.layer2(self.layer1(self.conv1(images)))))
        logits: Tensor = self.linear(self.avgpool(self.relu(self.bn(features))).flatten(1))
        return logits

    @property
    def heads_after(self) -> dict[str, PooledHead]:
        """Map a layer's name to the rest of the network after it, for `bottleneck.split`."""
        return {
            "bn": PooledHead(F.relu, self.linear),
            "relu": PooledHead(nn.Identity(), self.linear),
        }


fast_resnet = partial(PreActResNet, raw_shortcut=True)

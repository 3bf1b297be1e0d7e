"""Defines pre-activation wide residual networks (Zagoruyko and Komodakis 2016).

Layer names are those of Cianfarani et al. 2022, which RobustBench's plain WideResNet shares.
"""

from collections import OrderedDict
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from robustlens.models.networks.layers import (
    KIM_STANDARDISATION,
    PooledHead,
    Standardize,
    initialize_convolutions,
)

DEEPMIND_STANDARDISATION = [0.4914, 0.4822, 0.4465], [0.2471, 0.2435, 0.2616]  # mean and std
BOTTLENECK_DROPOUT = 0.3


class EndPaddedConv2d(nn.Conv2d):
    """Pads a stride-2 3x3 convolution on the right and bottom only, as TensorFlow does."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(F.pad(input, (0, 1, 0, 1)))


def _activation(deepmind: bool) -> nn.Module:
    return nn.SiLU() if deepmind else nn.ReLU(inplace=True)


class Unit(nn.Module):
    """A `Unit` is a pre-activation residual unit with two 3x3 convolutions."""

    def __init__(
        self, inputs: int, outputs: int, stride: int, deepmind: bool, dropout: float
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.bn1 = nn.BatchNorm2d(inputs)
        self.relu1 = _activation(deepmind)
        self.conv1 = (
            EndPaddedConv2d(inputs, outputs, 3, stride, bias=False)
            if deepmind and stride == 2
            else nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        )
        self.bn2 = nn.BatchNorm2d(outputs)
        self.relu2 = _activation(deepmind)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.convShortcut = (
            nn.Conv2d(inputs, outputs, 1, stride, bias=False) if inputs != outputs else None
        )

    def forward(self, features: Tensor) -> Tensor:
        activated = self.relu1(self.bn1(features))
        inner = self.relu2(self.bn2(self.conv1(activated)))
        residual: Tensor = self.conv2(F.dropout(inner, self.dropout, self.training))
        shortcut: Tensor = features if self.convShortcut is None else self.convShortcut(activated)
        return shortcut + residual


class WideResNet(nn.Module):
    """A `WideResNet` is a WRN-depth-width for images in [0, 1].

    `deepmind` selects the variant of Gowal et al., which uses SiLU and TensorFlow's padding.
    """

    def __init__(
        self,
        depth: int,
        width: int,
        classes: int = 10,
        deepmind: bool = False,
        standardize: Standardize | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        unit = partial(Unit, deepmind=deepmind, dropout=dropout)

        def block(inputs: int, outputs: int, stride: int) -> nn.Module:
            rest = (unit(outputs, outputs, 1) for _ in range((depth - 4) // 6 - 1))
            layer = nn.Sequential(unit(inputs, outputs, stride), *rest)
            return nn.Sequential(OrderedDict(layer=layer))

        self.standardize = standardize
        self.conv1 = nn.Conv2d(3, 16, 3, padding=1, bias=False)
        self.block1 = block(16, 16 * width, 1)
        self.block2 = block(16 * width, 32 * width, 2)
        self.block3 = block(32 * width, 64 * width, 2)
        self.bn1 = nn.BatchNorm2d(64 * width)
        self.relu = _activation(deepmind)
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(64 * width, classes)
        initialize_convolutions(self)
        nn.init.zeros_(self.fc.bias)

    def forward(self, images: Tensor) -> Tensor:
        if self.standardize is not None:
            images = self.standardize.apply_to(images)
        features = self.block3(self.block2(self.block1(self.conv1(images))))
        logits: Tensor = self.fc(self.avgpool(self.relu(self.bn1(features))).flatten(1))
        return logits

    @property
    def heads_after(self) -> dict[str, PooledHead]:
        """Map a layer's name to the rest of the network after it, for `bottleneck.split`."""
        activate = F.silu if isinstance(self.relu, nn.SiLU) else F.relu  # not in place
        return {"bn1": PooledHead(activate, self.fc), "relu": PooledHead(nn.Identity(), self.fc)}


def deepmind_wrn(
    depth: int, width: int, classes: int, standardize: Standardize | None
) -> WideResNet:
    """Build DeepMind's WideResNet, which by default standardises with CIFAR-10's mean and std."""
    standardize = standardize or Standardize(*DEEPMIND_STANDARDISATION)
    return WideResNet(depth, width, classes, deepmind=True, standardize=standardize)


def dropout_wrn(
    depth: int, width: int, classes: int, standardize: Standardize | None
) -> WideResNet:
    """Build the WideResNet of Kim et al. 2021, which has dropout inside each unit."""
    standardize = standardize or Standardize(*KIM_STANDARDISATION)
    return WideResNet(depth, width, classes, standardize=standardize, dropout=BOTTLENECK_DROPOUT)

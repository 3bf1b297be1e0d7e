"""Defines VGG-16 with batch norm and one linear layer, as Kim et al. 2021 use it."""

from collections import OrderedDict

import torch.nn.functional as F
from torch import Tensor, nn

from robustlens.models.networks.layers import (
    KIM_STANDARDISATION,
    PooledHead,
    Standardize,
    initialize_convolutions,
)

# Each block's number of convolutions, and its channel count as a multiple of the first block's.
BLOCKS = ((2, 1), (2, 2), (3, 4), (3, 8), (3, 8))
SMALLEST_SIDE = 32  # Five poolings leave nothing of a smaller image.


def _block(convolutions: int, inputs: int, outputs: int) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for number in range(1, convolutions + 1):
        convolution = nn.Conv2d(inputs if number == 1 else outputs, outputs, 3, padding=1)
        assert convolution.bias is not None
        nn.init.zeros_(convolution.bias)
        layers[f"conv{number}"] = convolution
        layers[f"bn{number}"] = nn.BatchNorm2d(outputs)
        layers[f"relu{number}"] = nn.ReLU(inplace=True)
    layers["pool"] = nn.MaxPool2d(2)
    return nn.Sequential(layers)


class Vgg(nn.Module):
    """A `Vgg` is a VGG-16 whose first block has `width` channels.

    It pads small images, such as MNIST's, to 32 x 32 pixels.
    """

    def __init__(self, classes: int, standardize: Standardize | None, width: int = 64) -> None:
        super().__init__()
        self.standardize = standardize or Standardize(*KIM_STANDARDISATION)
        channels, blocks = 3, []
        for convolutions, factor in BLOCKS:
            blocks.append(_block(convolutions, channels, factor * width))
            channels = factor * width
        self.block1, self.block2, self.block3, self.block4, self.block5 = blocks
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(channels, classes)
        initialize_convolutions(self)
        nn.init.normal_(self.fc.weight, std=0.01)
        nn.init.zeros_(self.fc.bias)

    def forward(self, images: Tensor) -> Tensor:
        down, across = (max(SMALLEST_SIDE - side, 0) for side in images.shape[2:])
        if down or across:
            images = F.pad(images, (across // 2, (across + 1) // 2, down // 2, (down + 1) // 2))
        features = self.block2(self.block1(self.standardize.apply_to(images)))
        features = self.block5(self.block4(self.block3(features)))
        logits: Tensor = self.fc(self.avgpool(features).flatten(1))
        return logits

    @property
    def heads_after(self) -> dict[str, PooledHead]:
        """Map a layer's name to the rest of the network after it, for `bottleneck.split`."""
        return {
            "block5.bn3": PooledHead(F.relu, self.fc, window=2),
            "block5.relu3": PooledHead(nn.Identity(), self.fc, window=2),
        }

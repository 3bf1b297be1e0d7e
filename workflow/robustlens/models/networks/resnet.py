"""Defines ResNet-18 and ResNet-50 (He et al. 2016), with torchvision's stem and layer names.

Unlike torchvision's networks, these can have fewer channels, so that a CPU can train them.
"""

from torch import Tensor, nn
from torch.nn import functional

from robustlens.models.networks.layers import Standardize, initialize_convolutions

PUBLISHED_WIDTH = 64  # channels of the stem
STAGES = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}  # for each depth, the units in each stage
VECTOR_CHANNELS = 16  # float32 values in a CPU's widest register


class SubsampledConv2d(nn.Conv2d):
    """Computes a strided 1x1 convolution by dropping the skipped pixels first.

    This avoids a bug in oneDNN's strided convolution (uxlfoundation/oneDNN#6035). With a
    channels-last layout and too few input channels to fill a register, it overruns a buffer while
    computing the weights' gradient, and then crashes or is silently wrong.
    """

    def forward(self, features: Tensor) -> Tensor:
        rows, columns = self.stride
        return functional.conv2d(features[..., ::rows, ::columns], self.weight, self.bias)


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    kind = SubsampledConv2d if size == 1 < stride and inputs < VECTOR_CHANNELS else nn.Conv2d
    return kind(inputs, outputs, size, stride, padding=size // 2, bias=False)


class Unit(nn.Module):
    """A `Unit` is a residual unit of a ResNet.

    It has two 3x3 convolutions, or a 1x1, 3x3, 1x1 bottleneck that widens its output fourfold.
    """

    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        shapes = (
            [(inputs, width, 1, 1), (width, width, 3, stride), (width, self.outputs, 1, 1)]
            if bottleneck
            else [(inputs, width, 3, stride), (width, width, 3, 1)]
        )
        self.depth = len(shapes)
        for number, shape in enumerate(shapes, 1):
            self.add_module(f"conv{number}", _convolution(*shape))
            self.add_module(f"bn{number}", nn.BatchNorm2d(shape[1]))
        self.relu = nn.ReLU(inplace=True)
        self.downsample = None
        if stride != 1 or inputs != self.outputs:
            projection = _convolution(inputs, self.outputs, 1, stride)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(self.outputs))

    def forward(self, features: Tensor) -> Tensor:
        residual = features
        for number in range(1, self.depth + 1):
            if number > 1:
                residual = self.relu(residual)
            residual = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(residual))
        shortcut = features if self.downsample is None else self.downsample(features)
        activated: Tensor = self.relu(residual + shortcut)
        return activated


class ResNet(nn.Module):
    """A `ResNet` has a stem of `width` channels, and four stages that start at that width.

    Each stage after the first doubles the width.
    """

    def __init__(
        self,
        depth: int,
        width: int = PUBLISHED_WIDTH,
        classes: int = 10,
        standardize: Standardize | None = None,
    ) -> None:
        super().__init__()
        self.standardize = standardize
        self.conv1 = _convolution(3, width, 7, stride=2)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        channels, stages = width, []
        for stage, count in enumerate(STAGES[depth]):
            units = []
            for index in range(count):
                stride = 2 if stage and not index else 1
                units.append(Unit(channels, width * 2**stage, stride, bottleneck=depth == 50))
                channels = units[-1].outputs
            stages.append(nn.Sequential(*units))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(channels, classes)
        initialize_convolutions(self)
        if width < PUBLISHED_WIDTH:
            # Units that start as the identity learn within a short schedule (Goyal et al. 2017).
            for unit in self.modules():
                if isinstance(unit, Unit):
                    nn.init.zeros_(getattr(unit, f"bn{unit.depth}").weight)

    def forward(self, images: Tensor) -> Tensor:
        if self.standardize is not None:
            images = self.standardize.apply_to(images)
        features = self.maxpool(self.relu(self.bn1(self.conv1(images))))
        features = self.layer4(self.layer3(self.layer2(self.layer1(features))))
        logits: Tensor = self.fc(self.avgpool(features).flatten(1))
        return logits

"""Defines two published CIFAR-10 networks, as a user's own code would."""

import torch.nn.functional as F
from torch import nn

STANDARDS = {
    "resnet20": {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
    "resnet2b": {"mean": [0.4914, 0.4822, 0.4465], "std": [0.2471, 0.2435, 0.2616]},
}


class Unit(nn.Module):
    """A residual unit of two convolutions, with batch norms if `normalised` is true."""

    def __init__(self, inputs, outputs, normalised):
        super().__init__()
        stride, self.padding = 1 + (inputs != outputs), (outputs - inputs) // 2
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=not normalised)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=not normalised)
        self.bn1, self.bn2 = (nn.BatchNorm2d(outputs) if normalised else None for _ in range(2))
        projects = self.padding and not normalised
        self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, 2)) if projects else None

    def forward(self, x):
        if self.bn1:
            inner = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        else:
            inner = self.conv2(self.conv1(x).relu())
        if self.shortcut:
            x = self.shortcut(x)
        elif self.padding:
            x = F.pad(x[..., ::2, ::2], (0, 0, 0, 0, self.padding, self.padding))
        return (inner + x).relu()


class ResNet20(nn.Module):
    """The ResNet-20 of He et al. 2016, Section 4.2."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16)
        self.layer1, self.layer2, self.layer3 = (
            nn.Sequential(*(Unit(inputs, width, True) for inputs in (first, width, width)))
            for first, width in ((16, 16), (16, 32), (32, 64))
        )
        self.linear = nn.Linear(64, 10)

    def forward(self, images):
        x = self.bn1(self.conv1(images)).relu()
        return self.linear(self.layer3(self.layer2(self.layer1(x))).mean((2, 3)))


class ResNet2b(nn.Module):
    """The adversarially trained network of alpha-beta-CROWN."""

    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 8, 3, 2, 1)
        self.layer1 = nn.Sequential(Unit(8, 16, False), Unit(16, 16, False))
        self.linear1, self.linear2 = nn.Linear(1024, 100), nn.Linear(100, 10)

    def forward(self, images):
        x = self.layer1(self.conv1(images).relu())
        return self.linear2(self.linear1(x.view(len(x), -1)).relu())

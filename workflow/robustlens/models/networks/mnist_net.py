"""Defines the MNIST network of Wong and Kolter 2018, numbering its layers as they do."""

from torch import nn

from robustlens.models.loading.factories import standardising
from robustlens.models.networks.layers import Standardize


def mnist_net(classes: int = 10, standardize: Standardize | None = None) -> nn.Module:
    """Build the network, which takes one channel of 28 x 28 pixels."""
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 100), nn.ReLU(), nn.Linear(100, classes)),
    )
    if standardize is None:
        return network
    mean, std = (values.flatten().tolist() for values in (standardize.mean, standardize.std))
    return standardising(network, mean, std)

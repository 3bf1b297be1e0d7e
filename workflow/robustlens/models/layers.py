"""Pieces that several architectures share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Standardize(nn.Module):
    """Per-channel (x - mean) / std inside the network, so that budgets stay in pixel units."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def apply_to(self, images: Tensor) -> Tensor:
        """Not `forward`: preprocessing is no layer, and must not become a tap."""
        return (images - self.mean) / self.std


def initialize_convolutions(network: nn.Module) -> None:
    """He et al. 2015: normal weights of variance 2 / (kernel area x output channels)."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

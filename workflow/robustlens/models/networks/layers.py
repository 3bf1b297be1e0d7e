"""Defines the pieces that several architectures share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

KIM_STANDARDISATION = [0.5], [0.25]  # the mean and std in the networks of Kim et al. 2021


class Standardize(nn.Module):
    """Computes (x - mean) / std per channel inside the network, so budgets stay in pixel units."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def apply_to(self, images: Tensor) -> Tensor:
        """Return the standardised images.

        This is not called `forward`, because preprocessing must not be recorded as a layer (a tap).
        """
        return (images - self.mean) / self.std


@dataclass(frozen=True)
class PooledHead:
    """A `PooledHead` is the end of a network, which turns a feature map into logits.

    It applies `activation`, max pooling over `window`, the mean over positions, and `linear`.
    """

    activation: Callable[[Tensor], Tensor]
    linear: nn.Module
    window: int = 1

    def __call__(self, features: Tensor) -> Tensor:
        return self.shifted(features)(features.new_zeros(features.shape[:2]))

    def shifted(self, features: Tensor) -> Callable[[Tensor], Tensor]:
        """Return a function from a shift (N, C) of each channel of `features` to the logits.

        Max pooling commutes with the shift and with a ReLU, so it is computed only once.
        """
        pooled = F.max_pool2d(features, self.window) if self.window > 1 else features
        positions = pooled.flatten(2).permute(2, 0, 1).contiguous()  # (P, N, C) sums fastest
        return lambda shift: self.linear(self.activation(positions + shift).mean(0))


def initialize_convolutions(network: nn.Module) -> None:
    """Draw normal weights of variance 2 / (kernel area x output channels), as in He et al. 2015."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

"""Builds a network from the name of its architecture."""

from collections.abc import Sequence

from torch import nn

from robustlens.models import check_architecture, family_of
from robustlens.models.networks.layers import Standardize


def build(
    arch: str,
    classes: int = 10,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> nn.Module:
    """Return a freshly initialised network. With `mean` or `std`, it standardises its own input."""
    standardize = Standardize(mean or [0.0], std or [1.0]) if mean or std else None
    family = family_of(name := check_architecture(arch))
    sizes = family.numbers(name) or {}
    network: nn.Module = family.load()(**sizes, classes=classes, standardize=standardize)
    return network

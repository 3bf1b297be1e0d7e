"""Pools a layer's feature map, or its sequence of tokens, into the representation of an image."""

from contextlib import ExitStack
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from robustlens.activations import AUTO, POOLS
from robustlens.errors import RobustlensError, known_name
from robustlens.runtime.hardware.devices import as_input
from robustlens.runtime.modes import measuring
from robustlens.runtime.reading.outputs import tensors_in


def chosen_pool(network: nn.Module, pool: str, averages: bool = False) -> str:
    """Check the name `pool`, and replace "auto" with the pooling that suits this network.

    `averages` says that the measure takes the mean over space anyway.
    """
    pool, modules = known_name("pool", pool, POOLS), list(network.modules())
    # timm's models declare whether they have a class token. Probing could mistake their other
    # constant tokens, such as registers, for a class token.
    if pool == "cls" and any(
        getattr(module, "has_class_token", True) is False for module in modules
    ):
        raise RobustlensError("This transformer has no class token. Use pool='mean'.")
    if averages:
        return "flatten" if pool == AUTO else pool
    is_transformer = any("attention" in type(module).__name__.lower() for module in modules)
    return pool if pool != AUTO else "unit-tokens" if is_transformer else "flatten"


@torch.no_grad()
def lengths_with_a_class_token(network: nn.Module, images: Tensor) -> set[int]:
    """Return the lengths of the network's token sequences that start with a class token.

    A class token enters its sequence as the same vector for every image, which no patch does.
    """
    lengths, noise = set(), torch.rand(images[:1].shape, generator=torch.Generator().manual_seed(0))

    def examine(_layer: nn.Module, inputs: Any, output: Any) -> None:
        for tensor in (part for part in tensors_in([inputs, output]) if part.ndim == 3):
            for axis in (axis for axis in (0, 1) if tensor.shape[axis] == 2):
                first, second = tensor.unbind(axis)
                if torch.equal(first[0], second[0]) and not torch.equal(first, second):
                    lengths.add(len(first))

    with ExitStack() as hooks, measuring(network):
        for layer in network.modules():
            hooks.enter_context(layer.register_forward_hook(examine))
        network(as_input(network, torch.cat([noise, 1 - noise])))
    return lengths


def pooled_by(pool: str, output: Tensor) -> Tensor:
    """Apply the pooling named `pool` to a layer's output.

    `output` holds vectors (N, C), tokens (N, L, C) or maps (N, C, H, W). A map has no class token,
    so "cls" takes its mean.
    """
    if pool == "flatten" or output.ndim not in (3, 4):
        return output
    output = output if output.element_size() >= 4 else output.float()
    if output.ndim == 4:
        return output if pool == "unit-tokens" else output.mean((2, 3))
    if pool == "unit-tokens":
        return F.normalize(output, dim=2)
    return output[:, 0] if pool == "cls" else output.mean(1)

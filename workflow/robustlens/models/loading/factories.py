"""Builds a network by calling a factory, which is a user's function named "module:name"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.identity.reads import note_layers
from robustlens.identity.sources import code_name, importing_from_here
from robustlens.models.networks.layers import Standardize
from robustlens.specs.credentials import scrubbed


@dataclass(frozen=True)
class _Preprocess:
    """Standardises a network's input. It is a hook, since a wrapper would rename the layers."""

    standardize: Standardize

    def __call__(self, _network: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        if not inputs:
            raise RobustlensError("Pass the images by position, so that they are standardised.")
        images = self.standardize.to(inputs[0].device).apply_to(inputs[0]).to(inputs[0].dtype)
        # A user's network may call `view`, which fails on a channels-last tensor.
        return images.contiguous(), *inputs[1:]


def is_from_factory(network: nn.Module) -> bool:
    """Return whether the network has the `standardising` hook, as every factory's network does."""
    return any(isinstance(hook, _Preprocess) for hook in network._forward_pre_hooks.values())


def build_with(factory: str, arguments: Mapping[str, Any], seed: int = 0) -> nn.Module:
    """Call `factory` with `arguments` under a fixed seed, and return its network on the CPU."""
    name = code_name(factory)
    with importing_from_here(), torch.random.fork_rng([]):
        # With a fixed seed, the weights that no checkpoint overwrites are the same in every job.
        torch.default_generator.manual_seed(seed)
        try:
            network = resolve_name(name)(**arguments)
        except Exception as error:
            message = scrubbed(str(error), arguments)
            raise RobustlensError(
                f"The factory {name} failed with {type(error).__name__}: {message}. Check its name "
                "and arguments. Its module must be installed, or lie in the working directory."
            ) from error if message == str(error) else None
    if isinstance(network, nn.DataParallel):
        network = network.module
    if not isinstance(network, nn.Module):
        raise RobustlensError(
            f"{name} must return a torch.nn.Module, not {type(network).__name__}."
        )
    note_layers(set(map(type, network.modules())))
    return network.cpu()


def standardising(
    network: nn.Module, mean: Sequence[float] | None, std: Sequence[float] | None
) -> nn.Module:
    """Add a hook that standardises the network's input, and return the same network."""
    network.register_forward_pre_hook(_Preprocess(Standardize(mean or [0.0], std or [1.0])))
    return network

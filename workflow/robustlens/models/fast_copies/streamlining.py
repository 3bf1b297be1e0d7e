"""Makes channels-last copies of built-in networks, where it is safe to change the layout."""

import copy

import torch
from torch import nn

from robustlens.runtime.hardware.devices import channels_last, device_of

PLAIN_LAYERS = (
    *(nn.Sequential, nn.Conv2d, nn.BatchNorm2d, nn.Linear),
    *(nn.ReLU, nn.SiLU, nn.MaxPool2d, nn.AdaptiveAvgPool2d, nn.Identity),
)


def is_ours(module: nn.Module) -> bool:
    """Return whether the module's class belongs to a built-in architecture or to a fast copy.

    A user's subclass may compute anything, and a head may wrap anything, so neither counts.
    """
    home = type(module).__module__
    return home.startswith(("robustlens.models.networks.", "robustlens.models.fast_copies."))


def is_plain(network: nn.Module) -> bool:
    """Return whether the network is built in, and the user has changed nothing but its weights."""
    return is_ours(network) and all(
        (is_ours(module) or type(module) in PLAIN_LAYERS) and is_untouched(module)
        for module in network.modules()
    )


def is_untouched(module: nn.Module) -> bool:
    """Return whether the module has no hooks, is not compiled, and keeps its class's `forward`.

    A user's hook or replacement `forward` may depend on the memory layout, or on a particular
    layer.
    """
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks
    is_hooked = any(hooks) or module._backward_pre_hooks or module._compiled_call_impl
    return not is_hooked and "forward" not in vars(module)


def streamlined(network: nn.Module) -> nn.Module:
    """Return a frozen channels-last copy in evaluation mode, if the network `is_plain`.

    Any other network is returned as it is.
    """
    if not is_plain(network):
        return network
    with torch.inference_mode(False):
        frozen = copy.deepcopy(network).eval().requires_grad_(False)
        return channels_last(frozen, device_of(frozen, torch.device("cpu")))

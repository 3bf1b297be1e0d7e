"""Faster copies of our own architectures, which compute the same to within rounding."""

import copy
from itertools import pairwise

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from robustlens.runtime.devices import channels_last, device_of

PLAIN_LAYERS = (
    *(nn.Sequential, nn.Conv2d, nn.BatchNorm2d, nn.Linear),
    *(nn.ReLU, nn.SiLU, nn.MaxPool2d, nn.AdaptiveAvgPool2d, nn.Identity),
)


def is_ours(module: nn.Module) -> bool:
    """Whether its own class sets `folds`. A subclass may compute anything, so it does not count."""
    return "folds" in vars(type(module))


def is_plain(network: nn.Module) -> bool:
    """Whether it is one of our architectures, and the user has changed nothing but its weights."""
    return is_ours(network) and all(map(_is_untouched, network.modules()))


def streamlined(network: nn.Module, fold: bool) -> nn.Module:
    """A channels-last copy in evaluation mode, or the network itself unless it is plainly ours.

    `fold` merges each batch norm into the convolution that feeds it alone, whose own output is
    then no longer there to be tapped.
    """
    if not is_plain(network):
        return network
    with torch.inference_mode(False):
        twin = copy.deepcopy(network).eval().requires_grad_(False)
        for parent in list(twin.modules()) if fold else ():
            for convolution, norm in _foldable(parent):
                pair = parent.get_submodule(convolution), parent.get_submodule(norm)
                setattr(parent, convolution, fuse_conv_bn_eval(*pair))  # type: ignore[type-var, arg-type]
                setattr(parent, norm, nn.Identity())
        return channels_last(twin, device_of(twin, torch.device("cpu")))


def _is_untouched(module: nn.Module) -> bool:
    """A user's hook, own `forward` or added layer may depend on the layout, or on a layer."""
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks
    return (
        (is_ours(module) or type(module) in PLAIN_LAYERS)
        and not (any(hooks) or module._backward_pre_hooks or module._compiled_call_impl)
        and "forward" not in vars(module)
    )


def _foldable(parent: nn.Module) -> list[tuple[str, str]]:
    children = parent._modules  # `named_children` would skip a module's second place
    pairs = (
        pairwise(children) if isinstance(parent, nn.Sequential) else getattr(parent, "folds", ())
    )
    return [
        (first, second)
        for first, second in pairs
        if isinstance(children.get(first), nn.Conv2d)
        and isinstance(norm := children.get(second), nn.BatchNorm2d)
        and norm.running_var is not None
    ]

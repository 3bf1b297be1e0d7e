"""Faster copies of our own architectures, which compute the same to within rounding."""

import copy

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from robustlens.models import resnet, vgg, wide_resnet
from robustlens.models.layers import Standardize
from robustlens.runtime import channels_last, device_of

ARCHITECTURES = (resnet.ResNet, vgg.Vgg, wide_resnet.WideResNet)
PARTS = (
    *(resnet.Unit, resnet.SubsampledConv2d, wide_resnet.Unit, wide_resnet.EndPaddedConv2d),
    *(Standardize, nn.Sequential),
    *(nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.SiLU, nn.MaxPool2d, nn.AdaptiveAvgPool2d, nn.Linear),
)


def streamlined(network: nn.Module, fold: bool) -> nn.Module:
    """A channels-last copy in evaluation mode, or the network itself unless it is plainly ours.

    `fold` merges each batch norm into the convolution that feeds it alone, whose own output is
    then no longer there to be tapped.
    """
    if type(network) not in ARCHITECTURES or not all(map(_is_untouched, network.modules())):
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
        type(module) in ARCHITECTURES + PARTS
        and not (any(hooks) or module._backward_pre_hooks or module._compiled_call_impl)
        and "forward" not in vars(module)
    )


def _foldable(parent: nn.Module) -> list[tuple[str, str]]:
    children = parent._modules  # `named_children` would skip a module's second place
    if isinstance(parent, nn.Sequential):
        pairs = list(zip(children, list(children)[1:], strict=False))
    elif isinstance(parent, wide_resnet.Unit):
        pairs = [("conv1", "bn2")]
    elif isinstance(parent, resnet.ResNet | resnet.Unit):
        pairs = [(f"conv{number}", f"bn{number}") for number in (1, 2, 3)]
    else:
        return []
    return [
        (first, second)
        for first, second in pairs
        if isinstance(children.get(first), nn.Conv2d)
        and isinstance(norm := children.get(second), nn.BatchNorm2d)
        and norm.running_var is not None
    ]

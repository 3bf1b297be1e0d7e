"""Which modules of a network are tapped: chosen by name, glob or type."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import torch
from torch import nn

from robustlens.activations import BLOCKS, BLOCKS_IF_LARGE, LEAVES
from robustlens.errors import RobustlensError, unknown_name
from robustlens.models.fast_copies.streamlining import is_ours
from robustlens.runtime.reading.layout import blocks_of, is_leaf, named_layers

Selector = str | type[nn.Module]
Layers = Sequence[Selector] | None

LARGE = 10**7  # weights; a ResNet-18 has a few more


def resolved(network: nn.Module, layers: Layers) -> Layers:
    """With the names of the leaves or the blocks in place of a selector that stands for them."""
    if layers is None or not {LEAVES, BLOCKS, BLOCKS_IF_LARGE} & {*layers}:
        return layers
    blocks = blocks_of(network)
    is_large = not is_ours(network) and sum(map(torch.numel, network.parameters())) >= LARGE
    if BLOCKS in layers and not blocks:
        raise RobustlensError("This network has no numbered blocks. Choose its layers by name.")
    usual = BLOCKS if is_large and blocks else LEAVES
    if (layers := [usual if one == BLOCKS_IF_LARGE else one for one in layers]) == [LEAVES]:
        return None
    groups: dict[Selector, list[str]] = {BLOCKS: blocks, LEAVES: [*chosen_modules(network, None)]}
    return [name for selector in layers for name in groups.get(selector, [selector])]


def chosen_modules(network: nn.Module, layers: Layers) -> dict[str, nn.Module]:
    """None chooses every module that does its own work, and has no children to do it."""
    modules = {
        name: module
        for name, module in named_layers(network).items()
        if name and "parametrizations" not in name.split(".")  # these yield weights
    } or {"output": named_layers(network)[""]}
    if layers is None:
        return {name: module for name, module in modules.items() if is_leaf(module)}
    chosen: dict[str, nn.Module] = {}
    for selector in layers:
        any_call = selector.partition("#")[0] if isinstance(selector, str) else selector
        found = {name: one for name, one in modules.items() if selects(any_call, name, one)}
        if not found:
            kinds = dict.fromkeys(type(module).__name__ for module in modules.values())
            known = [*modules, *kinds] if isinstance(selector, str) else kinds
            raise unknown_name("layer", selector_name(selector), known)
        chosen |= found
    return chosen


def selects(selector: Selector, label: str, module: nn.Module) -> bool:
    """A name without "#" covers every call of its module. Text may also be the name of a type."""
    if not isinstance(selector, str):
        return isinstance(module, selector)
    names = label, label if "#" in label else f"{label}#1", label.partition("#")[0]
    if selector in names or selector in (kind.__name__ for kind in type(module).__mro__):
        return True
    return fnmatchcase(label, selector) or fnmatchcase(names[-1], selector)


def selector_name(selector: Selector) -> str:
    return selector if isinstance(selector, str) else selector.__name__

"""Chooses which modules of a network are tapped, by name, glob pattern or type."""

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

LARGE_NETWORK = 10**7  # A network with this many weights is large. A ResNet-18 has slightly more.


def resolved(network: nn.Module, layers: Layers) -> Layers:
    """Replace the selectors that stand for all leaves or all blocks with those modules' names.

    The result is None if the choice comes to just the leaves, which is what None stands for.
    """
    if layers is None or not {LEAVES, BLOCKS, BLOCKS_IF_LARGE} & {*layers}:
        return layers
    blocks = blocks_of(network)
    is_large = not is_ours(network) and sum(map(torch.numel, network.parameters())) >= LARGE_NETWORK
    if BLOCKS in layers and not blocks:
        raise RobustlensError("This network has no numbered blocks. Choose its layers by name.")
    auto = BLOCKS if is_large and blocks else LEAVES
    if (layers := [auto if layer == BLOCKS_IF_LARGE else layer for layer in layers]) == [LEAVES]:
        return None
    groups: dict[Selector, list[str]] = {BLOCKS: blocks, LEAVES: [*chosen_modules(network, None)]}
    return [name for selector in layers for name in groups.get(selector, [selector])]


def chosen_modules(network: nn.Module, layers: Layers) -> dict[str, nn.Module]:
    """Return the modules that `layers` selects, by name.

    None selects the leaves: the modules that do their own work, and call no children to do it.
    """
    modules = {
        name: module
        for name, module in named_layers(network).items()
        if name and "parametrizations" not in name.split(".")  # These compute weights.
    } or {"output": named_layers(network)[""]}
    if layers is None:
        return {name: module for name, module in modules.items() if is_leaf(module)}
    chosen: dict[str, nn.Module] = {}
    for selector in layers:
        any_call = selector.partition("#")[0] if isinstance(selector, str) else selector
        matching = {
            name: module for name, module in modules.items() if selects(any_call, name, module)
        }
        if not matching:
            kinds = dict.fromkeys(type(module).__name__ for module in modules.values())
            known = [*modules, *kinds] if isinstance(selector, str) else kinds
            raise unknown_name("layer", selector_name(selector), known)
        chosen |= matching
    return chosen


def selects(selector: Selector, label: str, module: nn.Module) -> bool:
    """Return whether `selector` matches the call of `module` that is named `label`.

    A name without "#" matches every call of its module. A string may also be a glob pattern, or the
    name of a module's type.
    """
    if not isinstance(selector, str):
        return isinstance(module, selector)
    names = label, label if "#" in label else f"{label}#1", label.partition("#")[0]
    if selector in names or selector in (kind.__name__ for kind in type(module).__mro__):
        return True
    return fnmatchcase(label, selector) or fnmatchcase(names[-1], selector)


def selector_name(selector: Selector) -> str:
    """Return a selector as text, for use in messages."""
    return selector if isinstance(selector, str) else selector.__name__

"""Which modules of a network are tapped: chosen by name, glob or type."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from torch import nn

from robustlens.errors import unknown_name
from robustlens.runtime.layout import named_layers

Selector = str | type[nn.Module]
Layers = Sequence[Selector] | None


def chosen_modules(network: nn.Module, layers: Layers) -> dict[str, nn.Module]:
    """None chooses every module that does its own work, and has no children to do it."""
    modules = {
        name: module
        for name, module in named_layers(network).items()
        if name and "parametrizations" not in name.split(".")  # these yield weights
    } or {"output": named_layers(network)[""]}
    if layers is None:
        return {name: module for name, module in modules.items() if _is_leaf(module)}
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


def _is_leaf(module: nn.Module) -> bool:
    """Attention has a child, but reads its weights and never calls it."""
    children = dict(module.named_children()).keys() - {"parametrizations"}
    return isinstance(module, nn.MultiheadAttention) or not children

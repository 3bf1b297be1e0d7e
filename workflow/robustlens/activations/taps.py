"""A tap is the output of one call of a module. A second call of `relu` is named `relu#2`."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError, unknown_name
from robustlens.runtime import device_of, measuring

Reduced = TypeVar("Reduced")


def tap(
    network: nn.Module,
    images: Tensor,
    layers: Sequence[str] | None,
    reduce: Callable[[Tensor], Reduced],
) -> dict[str, Reduced]:
    """`reduce` of each output, in execution order, from one pass in evaluation mode.

    `layers` are names or globs; None means every module that has no children. `reduce` runs at
    once, before an in-place ReLU can overwrite its argument, and must not keep that tensor.
    """
    calls: Counter[str] = Counter()
    taps: dict[str, Reduced] = {}

    def record(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        calls[name] += 1
        label = name if calls[name] == 1 else f"{name}#{calls[name]}"
        if layers is None or any(_matches(label, p) or _matches(name, p) for p in layers):
            if not isinstance(output, Tensor) or output.shape[:1] != images.shape[:1]:
                raise RobustlensError(
                    f"Layer '{label}' does not return a tensor with one row per image. "
                    "Leave it out, by listing the others in `layers`."
                )
            taps[label] = reduce(output)

    with ExitStack() as hooks, measuring(network), torch.no_grad():
        for name, module in _chosen_modules(network, layers).items():
            hooks.enter_context(module.register_forward_hook(partial(record, name)))
        dtype = next(network.parameters(), images).dtype
        # A copy, since a network that starts with an in-place layer would alter the images.
        network(images.to(device_of(network, images.device), dtype, copy=True))
    for pattern in layers or ["*"]:
        if not any(_matches(label, pattern) for label in taps):
            raise RobustlensError(f"The forward pass never calls '{pattern}'. Choose other layers.")
    return taps


def _chosen_modules(network: nn.Module, layers: Sequence[str] | None) -> dict[str, nn.Module]:
    modules = {name: module for name, module in network.named_modules() if name}
    modules = modules or {"output": network}
    if layers is None:
        return {name: module for name, module in modules.items() if not list(module.children())}
    chosen: dict[str, nn.Module] = {}
    for pattern in layers:
        names = [name for name in modules if _matches(name, pattern.partition("#")[0])]
        if not names:
            raise unknown_name("layer", pattern, modules)
        chosen |= {name: modules[name] for name in names}
    return chosen


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)

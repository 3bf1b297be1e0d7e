"""A tap is the output of one call of a module. A second call of `relu` is named `relu#2`."""

import warnings
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from robustlens.activations.selection import Layers, chosen_modules, selector_name, selects
from robustlens.errors import RobustlensError
from robustlens.runtime.devices import as_input
from robustlens.runtime.modes import measuring
from robustlens.runtime.outputs import is_channels_last, main_tensor

Reduced = TypeVar("Reduced")


class _UnusualOutputError(Exception):
    """An output that is not plainly a vector or a feature map for each image."""


def tap(
    network: nn.Module, images: Tensor, layers: Layers, reduce: Callable[[Tensor], Reduced]
) -> dict[str, Reduced]:
    """`reduce` of each output, in execution order, from one pass in evaluation mode.

    `reduce` gets one row per image. It runs at once, before an in-place ReLU can overwrite its
    argument, and must not keep that tensor.
    """
    taps: dict[str, Reduced] = {}
    axes: dict[str, int | None] | None = None

    def record(label: str, output: Tensor | None) -> None:
        if axes is None:
            if output is None or output.ndim not in (2, 4) or len(output) != len(images):
                raise _UnusualOutputError
        elif output is None or (axis := axes.get(label)) is None:
            return
        else:
            output = _by_image(output, axis, len(images))
        channels_first = output.permute(0, 3, 1, 2) if is_channels_last(output, images) else output
        taps[label] = reduce(channels_first)

    with suppress(_UnusualOutputError):
        _visit(network, images, layers, record)
        return taps
    axes = _image_axes(network, images, layers)
    _report_left_out([label for label, axis in axes.items() if axis is None], axes, layers)
    taps.clear()
    _visit(network, images, layers, record)
    return taps


def _visit(
    network: nn.Module, images: Tensor, layers: Layers, visit: Callable[[str, Tensor | None], None]
) -> None:
    calls: Counter[str] = Counter()
    wanted = ["*"] if layers is None else layers
    unseen = dict.fromkeys(wanted)

    def hook(name: str, module: nn.Module, _inputs: Any, output: Any) -> None:
        calls[name] += 1
        label = name if calls[name] == 1 else f"{name}#{calls[name]}"
        if matching := [selector for selector in wanted if selects(selector, label, module)]:
            for selector in matching:
                unseen.pop(selector, None)
            visit(label, main_tensor(output))

    with ExitStack() as hooks, measuring(network), torch.no_grad():
        for name, module in chosen_modules(network, layers).items():
            if isinstance(module, torch.jit.ScriptModule):
                raise RobustlensError("TorchScript hides a network's layers. Pass it unscripted.")
            hooks.enter_context(module.register_forward_hook(partial(hook, name)))
        network(as_input(network, images))
    for selector in unseen:
        raise RobustlensError(
            f"The forward pass never calls '{selector_name(selector)}'. Choose other layers."
        )


def _image_axes(network: nn.Module, images: Tensor, layers: Layers) -> dict[str, int | None]:
    """The axis that grows from two images to three, since a size may equal the batch's by chance.

    Tokens may come first (L, N, D), and windows of an image may be rows of their own (N * W, L, D).
    """

    def outputs(count: int) -> dict[str, Tensor | None]:
        found: dict[str, Tensor | None] = {}

        def keep(label: str, output: Tensor | None) -> None:
            found[label] = None if output is None else output.clone()

        _visit(network, images[torch.arange(count) % len(images)], layers, keep)
        return found

    def axis_of(two: Tensor | None, three: Tensor | None) -> int | None:
        if two is None or three is None or two.ndim != three.ndim:
            return None
        grown = [axis for axis in range(two.ndim) if two.shape[axis] != three.shape[axis]]
        if len(grown) != 1 or 3 * two.shape[grown[0]] != 2 * three.shape[grown[0]]:
            return None
        first, again = _by_image(two, grown[0], 2).float(), _by_image(three, grown[0], 3).float()
        consecutive = (first - again[:2]).norm() <= 0.01 * first.norm()  # not dealt out in turn
        return grown[0] if two.shape[grown[0]] == 2 or consecutive else None

    two, three = outputs(2), outputs(3)
    return {label: axis_of(output, three.get(label)) for label, output in two.items()}


def _by_image(output: Tensor, axis: int, images: int) -> Tensor:
    rows = output.movedim(axis, 0)
    if len(rows) == images:
        return rows
    return rows.reshape(images, -1, rows.shape[-1] if rows.ndim > 1 else 1)


def _report_left_out(left_out: list[str], axes: dict[str, Any], layers: Layers) -> None:
    named = [label for label in left_out if label in (layers or ())]
    if named or len(left_out) == len(axes):
        raise RobustlensError(
            f"Layer '{(named or left_out)[0]}' does not return a tensor with one row per image. "
            "Choose other layers."
        )
    if left_out:
        message = f"Left out, having no row per image: {', '.join(left_out)}."
        warnings.warn(message, stacklevel=2)

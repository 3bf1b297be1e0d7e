"""The tensor that matters in whatever a module returns."""

from collections.abc import Container, Mapping
from typing import Any

from torch import Tensor
from torch.autograd.graph import Node

from robustlens.errors import RobustlensError

PRODUCTS = ("Mm", "Addmm", "Bmm", "Mv", "Addmv", "Linear", "Convolution")  # as autograd names them


def tensors_in(output: Any) -> list[Tensor]:
    """In order, however deeply nested. Where one is named `logits`, it is the only one."""
    if isinstance(output, Tensor):
        return [output]
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if isinstance(named, Tensor):
        return [named]
    parts = (
        output if isinstance(output, Mapping | list | tuple) else getattr(output, "__dict__", ())
    )
    values = parts.values() if isinstance(parts, Mapping) else parts
    return [tensor for part in values for tensor in tensors_in(part)]


def main_tensor(output: Any) -> Tensor | None:
    return next(iter(tensors_in(output)), None)


def place_of_logits(output: Any, images: int) -> int:
    """Among `tensors_in(output)`, which should still have their autograd graph.

    Features are what a linear layer turns into another output. What follows from an output without
    such a layer, as probabilities do, adds nothing to it.
    """
    tensors = tensors_in(output)
    rows = {place: one for place, one in enumerate(tensors) if _has_a_row_each(one, images)}
    if not rows:
        found = ", ".join(f"{one.dtype} {tuple(one.shape)}" for one in tensors)
        raise RobustlensError(
            f"The model returns {found or type(output).__name__}, but this needs a classifier: "
            "logits (N, classes), alone or among other outputs."
        )
    steps = {place: steps_to(one) for place, one in rows.items()}
    between = {
        (first, later): steps[later] - steps[first]
        for first in rows
        for later in rows
        if rows[first].grad_fn in steps[later] - {rows[later].grad_fn}
    }
    features = {first for (first, _), nodes in between.items() if any(map(_is_product, nodes))}
    derived = {later for first, later in between if first not in features}
    left = [place for place in rows if place not in features | derived]
    if len(left) == 1:
        return left[0]
    if isinstance(output, list | tuple) and 0 in left:
        is_narrowest = all(rows[0].numel() <= rows[place].numel() for place in left)
        if is_narrowest or [one for one in left if _is_product(rows[one].grad_fn)] == [0]:
            return 0
    shapes = " and ".join(str(tuple(rows[place].shape[1:])) for place in left)
    raise RobustlensError(
        f"The model returns {shapes} for each image, and nothing says which are the logits. Return "
        "them alone, or in a dict under the name `logits`."
    )


def weights_behind(tensor: Tensor) -> set[Tensor]:
    """Find the weights that a tensor was computed from, in its autograd graph."""
    return {node.variable for node in steps_to(tensor) if hasattr(node, "variable")}


def _has_a_row_each(tensor: Tensor, images: int) -> bool:
    """A 1x1 map is a row too."""
    is_row = sum(side > 1 for side in tensor.shape[1:]) <= 1
    return tensor.is_floating_point() and tensor.shape[:1] == (images,) and is_row


def steps_to(tensor: Tensor, ends: Container[Node | None] = ()) -> set[Node]:
    """The operations that a tensor was computed by, back to any of `ends`."""
    found: set[Node] = set()
    waiting = [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) and node not in found:
            found.add(node)
            waiting += [earlier for earlier, _ in node.next_functions if node not in ends]
    return found


def _is_product(node: Node | None) -> bool:
    return node is not None and node.name().startswith(PRODUCTS)

"""Finds the logits, or the main tensor, in whatever structure a module returns."""

from collections.abc import Container, Mapping
from typing import Any

from torch import Tensor
from torch.autograd.graph import Node

from robustlens.errors import RobustlensError

# The names of autograd's nodes for matrix products and convolutions start with these words.
PRODUCTS = ("Mm", "Addmm", "Bmm", "Mv", "Addmv", "Linear", "Convolution")


def tensors_in(output: Any) -> list[Tensor]:
    """Return the tensors in a module's output in order, however deeply they are nested.

    If a container has a tensor named `logits`, its other tensors are left out.
    """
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
    """Return the first of `tensors_in(output)`, or None if the output has no tensor."""
    return next(iter(tensors_in(output)), None)


def place_of_logits(output: Any, images: int) -> int:
    """Return the index of the logits in `tensors_in(output)`, for a batch of `images` images.

    The tensors should still have their autograd graph, which rules out two kinds of output. An
    output that a linear layer turns into another output holds features. An output that is computed
    from another without a linear layer, as probabilities are, adds nothing new.
    """
    tensors = tensors_in(output)
    rows = {
        place: tensor for place, tensor in enumerate(tensors) if _has_a_row_each(tensor, images)
    }
    if not rows:
        returned = ", ".join(f"{tensor.dtype} {tuple(tensor.shape)}" for tensor in tensors)
        raise RobustlensError(
            f"The model returns {returned or type(output).__name__}, but this needs a classifier: "
            "logits (N, classes), alone or among other outputs."
        )
    history = {place: autograd_nodes_of(tensor) for place, tensor in rows.items()}
    between = {
        (first, later): history[later] - history[first]
        for first in rows
        for later in rows
        if rows[first].grad_fn in history[later] - {rows[later].grad_fn}
    }
    features = {first for (first, _), nodes in between.items() if any(map(_is_product, nodes))}
    derived = {later for first, later in between if first not in features}
    viable = [place for place in rows if place not in features | derived]
    if len(viable) == 1:
        return viable[0]
    if isinstance(output, list | tuple) and 0 in viable:
        is_narrowest = all(rows[0].numel() <= rows[place].numel() for place in viable)
        if is_narrowest or [place for place in viable if _is_product(rows[place].grad_fn)] == [0]:
            return 0
    shapes = " and ".join(str(tuple(rows[place].shape[1:])) for place in viable)
    raise RobustlensError(
        f"The model returns {shapes} for each image, and nothing says which are the logits. Return "
        "them alone, or in a dict under the name `logits`."
    )


def weights_behind(tensor: Tensor) -> set[Tensor]:
    """Find the weights that a tensor was computed from, in its autograd graph."""
    return {node.variable for node in autograd_nodes_of(tensor) if hasattr(node, "variable")}


def _has_a_row_each(tensor: Tensor, images: int) -> bool:
    """Return whether the tensor has one row of floats for each image. A 1x1 map counts as a row."""
    is_row = sum(side > 1 for side in tensor.shape[1:]) <= 1
    return tensor.is_floating_point() and tensor.shape[:1] == (images,) and is_row


def autograd_nodes_of(tensor: Tensor, ends: Container[Node | None] = ()) -> set[Node]:
    """Return the autograd nodes that computed `tensor`, going no further back than `ends`."""
    visited: set[Node] = set()
    waiting = [tensor.grad_fn]
    while waiting:
        if (node := waiting.pop()) and node not in visited:
            visited.add(node)
            waiting += [earlier for earlier, _ in node.next_functions if node not in ends]
    return visited


def _is_product(node: Node | None) -> bool:
    return node is not None and node.name().startswith(PRODUCTS)

"""Measures the memory that a backward pass needs, and reduces it by recomputing activations."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from robustlens.runtime.hardware.memory import GPU_MARGIN, GPU_RESERVE
from robustlens.runtime.modes import evaluation_mode, keeping_buffers
from robustlens.runtime.reading.layout import blocks_of, named_layers

# Saved bytes are counted by block name. These two keys count what is saved outside every block, and
# the blocks' inputs.
OUTSIDE, INPUTS = "", ":inputs"


@dataclass(frozen=True)
class Footprint:
    """A `Footprint` is the memory that autograd saves for a backward pass, in bytes per image.

    `whole` is everything that is saved without recomputation. With recomputation, a pass keeps only
    what lies `between` the blocks, and the activations of one `block`, counted at the largest.
    """

    whole: int
    between: int
    block: int


def footprint(network: nn.Module, forward: Callable[[Tensor], Any], image: Tensor) -> Footprint:
    """Measure the memory per image that `forward` saves for its backward pass.

    The result comes from the difference between four images and two, which cancels out the weights.
    """
    for_two, for_four = (
        _saved_bytes(network, forward, torch.cat([image[:1]] * count)) for count in (2, 4)
    )
    per_image = {part: (for_four[part] - for_two[part]) // 2 for part in for_four}
    outside, inputs = per_image.pop(OUTSIDE, 0), per_image.pop(INPUTS, 0)
    return Footprint(
        outside + sum(per_image.values()), outside + inputs, max(per_image.values(), default=0)
    )


def _saved_bytes(
    network: nn.Module, forward: Callable[[Tensor], Any], images: Tensor
) -> Counter[str]:
    """Count the bytes that autograd saves in each block. Shared storage is counted once."""
    sizes, current_block = Counter[str](), [OUTSIDE]
    storages: dict[int, Any] = {}

    def count(tensor: Tensor) -> Tensor:
        if id(storage := tensor.untyped_storage()) not in storages:
            storages[id(storage)] = storage
            sizes[current_block[0]] += storage.nbytes()
        return tensor.detach()

    def enter(name: str, _block: nn.Module, inputs: tuple[Any, ...]) -> None:
        current_block[0] = name
        sizes[INPUTS] += sum(value.nbytes for value in inputs if isinstance(value, Tensor))

    with ExitStack() as hooks:
        for name in blocks_of(network):
            block = named_layers(network)[name]
            hooks.enter_context(block.register_forward_pre_hook(partial(enter, name)))
            hooks.enter_context(
                block.register_forward_hook(lambda *_: current_block.__setitem__(0, OUTSIDE))
            )
        hooks.enter_context(torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor))
        with evaluation_mode(network), torch.enable_grad():
            forward(images.detach().requires_grad_().clone())
    return sizes


def room_on(device: torch.device) -> float:
    """Return how many bytes of activations fit on the device. On a CPU, return infinity."""
    if device.type != "cuda":
        return float("inf")
    total = torch.cuda.get_device_properties(device).total_memory
    return float(total - GPU_RESERVE - torch.cuda.memory_allocated(device)) / GPU_MARGIN


@contextmanager
def recomputing(network: nn.Module) -> Iterator[None]:
    """Turn on gradient checkpointing for each block of the network.

    A forward pass then keeps only the blocks' inputs, and its backward pass runs each block again.
    """
    layers = named_layers(network)
    blocks = [layers[name] for name in blocks_of(network) if "forward" not in vars(layers[name])]
    for block in blocks:
        contexts = partial(_contexts, block)
        vars(block)["forward"] = partial(
            checkpoint, block.forward, use_reentrant=False, context_fn=contexts
        )
    try:
        yield
    finally:
        for block in blocks:
            del vars(block)["forward"]


def _contexts(block: nn.Module) -> tuple[Any, Any]:
    """Return the contexts for a block's first run and for its recomputation.

    A batch norm must not count its batch again when the block is recomputed.
    """
    return nullcontext(), keeping_buffers(block)

"""What a backward pass keeps in memory, and how to keep less with the same result."""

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

OUTSIDE, INPUTS = "", ":inputs"


@dataclass(frozen=True)
class Footprint:
    """In bytes for one image. Recomputing keeps what lies `between` blocks, and one `block`."""

    whole: int
    between: int
    block: int


def footprint(network: nn.Module, forward: Callable[[Tensor], Any], image: Tensor) -> Footprint:
    """From what autograd saves for four images and not for two, which leaves out the weights."""
    few, more = (_saved(network, forward, torch.cat([image[:1]] * count)) for count in (2, 4))
    each = {part: (more[part] - few[part]) // 2 for part in more}
    outside, inputs = each.pop(OUTSIDE, 0), each.pop(INPUTS, 0)
    return Footprint(outside + sum(each.values()), outside + inputs, max(each.values(), default=0))


def _saved(network: nn.Module, forward: Callable[[Tensor], Any], images: Tensor) -> Counter[str]:
    sizes, place = Counter[str](), [OUTSIDE]
    storages: dict[int, Any] = {}

    def count(tensor: Tensor) -> Tensor:
        if id(storage := tensor.untyped_storage()) not in storages:
            storages[id(storage)] = storage
            sizes[place[0]] += storage.nbytes()
        return tensor.detach()

    def enter(name: str, _block: nn.Module, inputs: tuple[Any, ...]) -> None:
        place[0] = name
        sizes[INPUTS] += sum(one.nbytes for one in inputs if isinstance(one, Tensor))

    with ExitStack() as held:
        for name in blocks_of(network):
            block = named_layers(network)[name]
            held.enter_context(block.register_forward_pre_hook(partial(enter, name)))
            held.enter_context(
                block.register_forward_hook(lambda *_: place.__setitem__(0, OUTSIDE))
            )
        held.enter_context(torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor))
        with evaluation_mode(network), torch.enable_grad():
            forward(images.detach().requires_grad_().clone())
    return sizes


def room_on(device: torch.device) -> float:
    """The bytes of activations that the device has room for. A CPU's are not rationed here."""
    if device.type != "cuda":
        return float("inf")
    total = torch.cuda.get_device_properties(device).total_memory
    return float(total - GPU_RESERVE - torch.cuda.memory_allocated(device)) / GPU_MARGIN


@contextmanager
def recomputing(network: nn.Module) -> Iterator[None]:
    """A pass inside keeps only its blocks' inputs, and its backward pass runs each block again."""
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
    """A batch norm must not count its batch again when the block is recomputed."""
    return nullcontext(), keeping_buffers(block)

"""Controls how a network runs in a training step, without wrapping the user's module."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.models.fast_copies.streamlining import is_ours
from robustlens.runtime.hardware.footprint import footprint, recomputing, room_on
from robustlens.runtime.hardware.memory import GB, REFUSAL_FACTOR
from robustlens.runtime.reading.classifier import LogitReader


class Forward:
    """Sets a network's precision and memory layout during a step, and finds its logits.

    `readers` find the logits in training mode (True) and in evaluation mode (False). A network that
    returns bare logits needs no readers.
    """

    def __init__(
        self,
        network: nn.Module,
        bfloat16: bool = False,
        readers: dict[bool, LogitReader] | None = None,
    ) -> None:
        self.network, self.recomputes = network, False
        self._readers, self._gives_logits = readers or {}, False
        self._forward = _in_precision(network, bfloat16)

    def compile(self) -> None:
        """Compile the forward pass with `torch.compile`, for fixed shapes."""
        self._forward = torch.compile(self._forward, dynamic=False)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the network in its training precision within this context.

        Images and losses stay float32.
        """
        attributes = vars(self.network)
        own_forward = attributes.get("forward")
        # A bound method follows its module through `copy.deepcopy`, as when a loss makes a teacher.
        attributes["forward"] = MethodType(self._forward, self.network)
        try:
            with recomputing(self.network) if self.recomputes else nullcontext():
                yield
        finally:
            del attributes["forward"]
            attributes.update({"forward": own_forward} if own_forward else {})

    @contextmanager
    def giving_logits(self) -> Iterator[None]:
        """Make the network return bare logits in this context, as attacks and our losses expect."""
        if self._gives_logits or not self._readers:
            yield
            return
        self._gives_logits = True
        try:
            with ExitStack() as hooks:
                for is_training, reader in self._readers.items():
                    hooks.enter_context(reader.applied_to(self.network, only_in=is_training))
                yield
        finally:
            self._gives_logits = False

    def fit_to_device(self, examples: Tensor, batch_size: int, passes_held: int) -> None:
        """Turn on recomputation of the blocks' activations if a step would not fit otherwise."""
        weight_bytes = sum(weight.nbytes for weight in self.network.parameters())
        if (room := room_on(examples.device) - 4 * weight_bytes) == math.inf:
            return
        with self.running():
            per_image = footprint(self.network, self.network, examples)
        if (images_held := batch_size * passes_held) * per_image.whole <= room:
            return
        if (
            needed := images_held * per_image.between + batch_size * per_image.block
        ) > REFUSAL_FACTOR * room:
            raise RobustlensError(
                f"A step of this training needs about {needed / GB:,.1f} GB on the GPU even if it "
                f"recomputes its activations, and {max(room, 0) / GB:,.1f} GB are left. Lower its "
                "batch_size, or use a larger GPU."
            )
        self.recomputes = True


def parts_kept_in_evaluation(network: nn.Module) -> list[nn.Module]:
    """Find the submodules that the user has put in evaluation mode on purpose.

    These are frozen submodules, and single layers whose parent is in training mode. Any other
    submodule is in evaluation mode only because it was loaded that way, and is trained as it would
    be after a plain `network.train()`.
    """

    def is_frozen(module: nn.Module) -> bool:
        weights = list(module.parameters())
        return bool(weights) and not any(weight.requires_grad for weight in weights)

    frozen = [module for module in network.modules() if is_frozen(module)]
    layers = [
        child
        for parent in network.modules()
        for child in parent.children()
        if parent.training and next(child.children(), None) is None
    ]
    return [module for module in (*frozen, *layers) if not module.training]


def set_training_mode(network: nn.Module, kept_in_evaluation: list[nn.Module]) -> None:
    """Put the network in training mode, except for the submodules in `kept_in_evaluation`."""
    network.train()
    for module in kept_in_evaluation:
        module.eval()


def _in_precision(network: nn.Module, bfloat16: bool) -> Callable[..., Any]:
    """Wrap the network's `forward` to set the images' layout and, if asked, to use bfloat16."""
    # `view` in third-party code fails on channels-last images.
    layout = torch.channels_last if is_ours(network) else torch.contiguous_format
    own_forward = network.forward
    is_method = inspect.ismethod(own_forward) and own_forward.__self__ is network
    unbound: Any = own_forward.__func__ if inspect.ismethod(own_forward) and is_method else None

    def forward(module: nn.Module, *inputs: Any, **keywords: Any) -> Any:
        if inputs and isinstance(inputs[0], Tensor) and inputs[0].ndim == 4:
            inputs = inputs[0].contiguous(memory_format=layout), *inputs[1:]
        device = next(module.parameters()).device.type if bfloat16 else ""
        with (
            torch.autocast(device, torch.bfloat16, cache_enabled=False)
            if bfloat16
            else nullcontext()
        ):
            output = (
                unbound(module, *inputs, **keywords)
                if unbound
                else own_forward(*inputs, **keywords)
            )
        return _in_float32(output) if bfloat16 else output

    return forward


def _in_float32(output: Any) -> Any:
    if isinstance(output, Tensor):
        return output.float() if output.dtype == torch.bfloat16 else output
    if isinstance(output, tuple):
        parts = map(_in_float32, output)
        return type(output)(*parts) if hasattr(output, "_fields") else tuple(parts)
    if isinstance(output, dict | list):
        for key in list(output) if isinstance(output, dict) else range(len(output)):
            output[key] = _in_float32(output[key])
    return output

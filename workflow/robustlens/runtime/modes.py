"""Puts a network or torch into a temporary state. Each context restores the earlier state."""

import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from robustlens.errors import RobustlensError
from robustlens.runtime.hardware.devices import device_of
from robustlens.runtime.hardware.memory import is_out_of_memory


@contextmanager
def evaluation_mode(network: nn.Module) -> Iterator[None]:
    """Put the network in evaluation mode, and afterwards restore each module's own mode.

    A layer that overrides `train` may change its weights there, as LoRA does when it merges them.
    Undoing that change leaves rounding errors, so such weights are restored from copies.
    """
    modes = [(module, module.training) for module in network.modules()]
    with_own_train = (
        layer for layer, mode in modes if mode and type(layer).train is not nn.Module.train
    )
    weights = {weight for module in with_own_train for weight in module.parameters()}
    copies = [(weight, weight.detach().clone()) for weight in weights]
    try:
        network.eval()
        yield
    finally:
        restore_modes(modes)
        for weight, copy in copies:
            weight.data.copy_(copy)


@contextmanager
def measuring(network: nn.Module) -> Iterator[None]:
    """Run the network in evaluation mode and in true float32, without autocast.

    Code that the user has compiled runs uncompiled, since compiled code skips hooks.
    """
    # Nothing is compiled unless dynamo is loaded, and `set_stance` would take seconds to import it.
    is_compiled = "torch._dynamo" in sys.modules
    device = device_of(network, torch.device("cpu"))
    with (
        in_true_float32(),
        evaluation_mode(network),
        torch.autocast(device.type, enabled=False),
        torch.compiler.set_stance("force_eager") if is_compiled else nullcontext(),
    ):
        yield


@contextmanager
def in_true_float32() -> Iterator[None]:
    """Turn off TF32, which has only a 10-bit mantissa.

    torch has older and newer switches for TF32. Reading an older switch raises an error if it
    disagrees with the newer switches.
    """
    cudnn, mkldnn = cast(Any, torch.backends.cudnn), cast(Any, torch.backends.mkldnn)
    backends = torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv
    precisions = [backend.fp32_precision for backend in backends]
    convolved_in_tf32, matmul_precision = cudnn.conv.fp32_precision == "tf32", "highest"
    with suppress(RuntimeError):
        matmul_precision = torch.get_float32_matmul_precision()
    try:
        cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        cudnn.allow_tf32 = convolved_in_tf32
        torch.set_float32_matmul_precision(matmul_precision)
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision


@contextmanager
def at_least_float32(network: nn.Module) -> Iterator[None]:
    """Convert the network's half-precision tensors to float32, which changes no value.

    Half precision would round an attack's steps and gradients away.
    """
    halves = [
        (tensor, tensor.data)
        for tensor in chain(network.parameters(), network.buffers())
        if tensor.dtype in (torch.float16, torch.bfloat16)
    ]
    try:
        for tensor, half in halves:
            tensor.data = half.float()
        yield
    except RuntimeError as error:
        if not halves or is_out_of_memory(error):
            raise
        raise RobustlensError(
            "Half precision would round away an attack's small changes, and the model fails in "
            f"float32: {error}. "
            "Remove the casts from its forward pass."
        ) from error
    finally:
        for tensor, half in halves:
            tensor.data = half


@contextmanager
def constant_weights(network: nn.Module) -> Iterator[None]:
    """Turn off the weights' gradients, so that a backward pass computes only the input's."""
    trainable = [weight for weight in network.parameters() if weight.requires_grad]
    try:
        for weight in trainable:
            weight.requires_grad_(False)
        yield
    finally:
        for weight in trainable:
            weight.requires_grad_(True)


@contextmanager
def keeping_buffers(network: nn.Module) -> Iterator[None]:
    """Let the network work on copies of its buffers, so that its running statistics are kept."""
    originals = [(layer, dict(layer._buffers)) for layer in network.modules()]
    for layer, buffers in originals:
        layer._buffers.update(
            {key: buffer.clone() for key, buffer in buffers.items() if buffer is not None}
        )
    try:
        yield
    finally:
        for layer, buffers in originals:
            layer._buffers.update(buffers)


@contextmanager
def restoring_modes_and_layout(network: nn.Module) -> Iterator[None]:
    """Restore the modules' modes and the weights' memory layout, which training changes.

    The weights keep their new values.
    """
    modes = [(module, module.training) for module in network.modules()]
    contiguous = [weight for weight in network.parameters() if weight.is_contiguous()]
    try:
        yield
    finally:
        restore_modes(modes)
        for weight in contiguous:
            weight.data = weight.data.contiguous()


def restore_modes(modes: Iterable[tuple[nn.Module, bool]]) -> None:
    """Put each module back into its recorded mode, where True means training."""
    for module, mode in modes:  # Parents come first, and set their children too.
        if module.training != mode:
            module.train(mode)


@contextmanager
def private_random_state(device: torch.device) -> Iterator[None]:
    """Restore torch's global random state afterwards, on the CPU and on `device`."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield


def seed_global_state(generator: torch.Generator, device: torch.device) -> None:
    """Seed torch's global generators from `generator`, for code that takes no generator.

    Call this within `private_random_state()`.
    """
    seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def private_generators(device: torch.device) -> Iterator[None]:
    """Restore the global random states of torch, NumPy and Python afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with private_random_state(device):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def seed_everything(entropy: Sequence[int], device: torch.device) -> None:
    """Seed torch, NumPy and Python, since a user's transforms and losses may draw from any."""
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)

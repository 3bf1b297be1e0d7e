"""Temporary states of a network and of torch. Each context restores what it found."""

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
    """A layer's own `train` may do work, as LoRA's merges weights. Undoing that leaves rounding."""
    modes = [(module, module.training) for module in network.modules()]
    working = (one for one, mode in modes if mode and type(one).train is not nn.Module.train)
    weights = {weight for module in working for weight in module.parameters()}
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
    """Evaluation mode in true float32, without autocast.

    What the user has compiled runs uncompiled, since compiled code skips hooks.
    """
    is_compiled = "torch._dynamo" in sys.modules  # Otherwise its import would take seconds.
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
    """No TF32, with its 10-bit mantissa.

    torch has older and newer switches for it. Reading an older one raises if the two disagree.
    """
    cudnn, mkldnn = cast(Any, torch.backends.cudnn), cast(Any, torch.backends.mkldnn)
    backends = torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv
    precisions = [backend.fp32_precision for backend in backends]
    convolved_in_tf32, multiplied_in = cudnn.conv.fp32_precision == "tf32", "highest"
    with suppress(RuntimeError):
        multiplied_in = torch.get_float32_matmul_precision()
    try:
        cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        cudnn.allow_tf32 = convolved_in_tf32
        torch.set_float32_matmul_precision(multiplied_in)
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision


@contextmanager
def at_least_float32(network: nn.Module) -> Iterator[None]:
    """Half precision would round an attack's steps and gradients away. No value changes."""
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
            f"Half precision rounds an attack away, and the model fails in float32: {error}. "
            "Remove the casts from its forward pass."
        ) from error
    finally:
        for tensor, half in halves:
            tensor.data = half


@contextmanager
def constant_weights(network: nn.Module) -> Iterator[None]:
    """No weight gradients, so a backward pass computes only the input's."""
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
    """Inside, the network has copies of its buffers, so its running statistics stay as they are."""
    own = [(layer, dict(layer._buffers)) for layer in network.modules()]
    for layer, buffers in own:
        layer._buffers.update({key: one.clone() for key, one in buffers.items() if one is not None})
    try:
        yield
    finally:
        for layer, buffers in own:
            layer._buffers.update(buffers)


@contextmanager
def left_as_found(network: nn.Module) -> Iterator[None]:
    """Its modes and the layout of its weights, which training changes. Their values stay new."""
    modes = [(module, module.training) for module in network.modules()]
    contiguous = [weight for weight in network.parameters() if weight.is_contiguous()]
    try:
        yield
    finally:
        restore_modes(modes)
        for weight in contiguous:
            weight.data = weight.data.contiguous()


def restore_modes(modes: Iterable[tuple[nn.Module, bool]]) -> None:
    for module, mode in modes:  # Parents come first, and set their children too.
        if module.training != mode:
            module.train(mode)


@contextmanager
def private_random_state(device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield


def seed_global_state(generator: torch.Generator, device: torch.device) -> None:
    """For code that draws from torch's own generators. Call it inside `private_random_state`."""
    seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


@contextmanager
def private_generators(device: torch.device) -> Iterator[None]:
    """Afterwards, the global generators of torch, NumPy and Python are as they were before."""
    pythons, numpys = random.getstate(), np.random.get_state()
    try:
        with private_random_state(device):
            yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)


def seed_everything(entropy: Sequence[int], device: torch.device) -> None:
    """Seed all three, since a user's transforms and losses may draw from any of them."""
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)

"""Temporary states of a network and of torch. Each context restores what it found."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import torch
from torch import nn

from robustlens.runtime.devices import device_of


@contextmanager
def evaluation_mode(network: nn.Module) -> Iterator[None]:
    modes = [(module, module.training) for module in network.modules()]
    try:
        network.eval()
        yield
    finally:
        for module, mode in modes:
            module.training = mode


@contextmanager
def measuring(network: nn.Module) -> Iterator[None]:
    """Evaluation mode in true float32: no autocast, and no TF32 with its 10-bit mantissa."""
    cudnn, mkldnn = cast(Any, torch.backends.cudnn), cast(Any, torch.backends.mkldnn)
    backends = torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv
    precisions = [backend.fp32_precision for backend in backends]
    convolved_in_tf32 = cudnn.conv.fp32_precision == "tf32"
    try:
        cudnn.allow_tf32 = False  # the older switch: `cudnn.flags` raises if it disagrees
        for backend in backends:
            backend.fp32_precision = "ieee"
        device = device_of(network, torch.device("cpu"))
        with evaluation_mode(network), torch.autocast(device.type, enabled=False):
            yield
    finally:
        cudnn.allow_tf32 = convolved_in_tf32
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision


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
def private_random_state(device: torch.device) -> Iterator[None]:
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield

"""Device, precision and network mode. Each context restores what it found."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, cast

import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError


def best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def device_of(network: nn.Module, default: torch.device) -> torch.device:
    if not isinstance(network, nn.Module):
        raise RobustlensError(
            f"A model must be a torch.nn.Module, not {type(network).__name__}. "
            "robustlens.load_model builds one from its weights."
        )
    tensors = chain(network.parameters(), network.buffers())
    return next((tensor.device for tensor in tensors), default)


def as_input(network: nn.Module, images: Tensor) -> Tensor:
    """A copy for the network's device and precision, which its in-place layers may overwrite."""
    dtype = next((one for one in network.parameters() if one.is_floating_point()), images).dtype
    return images.detach().to(device_of(network, images.device), dtype, copy=True)


def has_bfloat16(device: torch.device) -> bool:
    """True only for native support: emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def channels_last(network: nn.Module, device: torch.device) -> nn.Module:
    placed: nn.Module = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return placed


def to_float_images(pixels: Tensor) -> Tensor:
    """uint8 (N, H, W, 3) as float (N, 3, H, W) in [0, 1], channels-last in memory."""
    return pixels.permute(0, 3, 1, 2).float().div_(255)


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

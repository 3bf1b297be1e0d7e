"""Moves tensors and networks between devices, precisions and memory layouts."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.gpu_choice import query_gpus

Key = TypeVar("Key")


def best_device() -> torch.device:
    """Return the current GPU if there is one, or else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def device_of(network: nn.Module, default: torch.device) -> torch.device:
    """Return the device of the network's tensors, or `default` if it has no tensors."""
    if not isinstance(network, nn.Module):
        raise RobustlensError(
            f"A model must be a torch.nn.Module, not {type(network).__name__}. "
            "robustlens.load_model builds one from its weights."
        )
    tensors = chain(network.parameters(), network.buffers())
    return next((tensor.device for tensor in tensors), default)


def as_input(network: nn.Module, images: Tensor) -> Tensor:
    """Return a copy of the images on the network's device and in its precision.

    It is always a copy, because an in-place layer may overwrite its input.
    """
    dtype = next(
        (weight for weight in network.parameters() if weight.is_floating_point()), images
    ).dtype
    device = device_of(network, images.device)
    return images.detach().to(device, dtype, copy=True, non_blocking=device.type == "cuda")


def on_host(tensors: Mapping[Key, Tensor]) -> dict[Key, NDArray[Any]]:
    """Copy tensors into NumPy arrays, and wait for their device only once."""
    copies = {key: tensor.to("cpu", non_blocking=True) for key, tensor in tensors.items()}
    for device in {tensor.device for tensor in tensors.values() if tensor.is_cuda}:
        torch.cuda.current_stream(device).synchronize()
    return {key: copy.numpy() for key, copy in copies.items()}


def on_host_later(tensors: Mapping[Key, Tensor]) -> Callable[[], dict[Key, NDArray[Any]]]:
    """Return a function that copies the tensors into NumPy arrays, for another thread to call.

    On a GPU the copy uses its own stream, so it overlaps with the work that is queued later.
    """
    device = next((tensor.device for tensor in tensors.values() if tensor.is_cuda), None)
    if device is None:
        return partial(on_host, tensors)
    copying = torch.cuda.Stream(device)
    copying.wait_stream(torch.cuda.current_stream(device))

    def fetch() -> dict[Key, NDArray[Any]]:
        with torch.cuda.stream(copying):
            return on_host(tensors)

    return fetch


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device supports bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())


def channels_last(network: nn.Module, device: torch.device) -> nn.Module:
    """Move the network to `device` in the channels-last memory layout, and return it."""
    placed: nn.Module = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return placed


def to_float_images(pixels: Tensor) -> Tensor:
    """Convert bytes or floats (N, H, W, 3) to channels-last floats (N, 3, H, W) in [0, 1]."""
    images = pixels.permute(0, 3, 1, 2)
    return images if pixels.is_floating_point() else images.float().div_(255)


def why_no_gpu() -> str:
    """Return a message with the likeliest reason that torch sees no GPU, and its remedy."""
    if torch.version.cuda is None:
        return (
            "This build of PyTorch has no CUDA. (Conda picks such a build on a login node.) "
            "Install one with CUDA: pip install --force-reinstall torch torchvision."
        )
    if driver := next(iter(query_gpus("driver_version")), None):
        return (
            f"The driver ({driver}) may be too old for this build's CUDA {torch.version.cuda}, or "
            "the job was given no GPU. Install a build of PyTorch for an older CUDA, or update "
            "the driver."
        )
    return "This host shows no GPU. Check the job's partition (cluster.gpu_partition)."

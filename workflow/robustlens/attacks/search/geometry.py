"""Measures and rescales a batch of vectors, such as gradients, that has one vector per image."""

import torch
from torch import Tensor

from robustlens.errors import RobustlensError


def lengths(vectors: Tensor) -> Tensor:
    """Return the l2 norm of each image's vector, keeping the dimensions for broadcasting."""
    norms: Tensor = torch.linalg.vector_norm(vectors, dim=[*range(1, vectors.ndim)], keepdim=True)
    return norms


def direction(vectors: Tensor) -> Tensor:
    """Scale each image's vector to an l2 norm of 1. A zero vector stays zero."""
    tiny = torch.finfo(vectors.dtype).tiny
    # A confident network's gradients are so small that their squares would underflow.
    peaks = vectors.abs().amax([*range(1, vectors.ndim)], keepdim=True)
    scaled = vectors / peaks.clamp_min(tiny)
    return scaled / lengths(scaled).clamp_min(tiny)


def shrink_to(vectors: Tensor, radius: float) -> Tensor:
    """Project each image's vector into the l2 ball of this radius."""
    norms = lengths(vectors)
    return vectors * torch.where(norms > radius, radius / norms, 1.0)


def require_rgb_grid(images: Tensor, multiple: int, attack: str) -> None:
    """Refuse images that are not RGB, or whose sides are not multiples of `multiple`."""
    _, channels, height, width = images.shape
    if channels != 3 or height % multiple or width % multiple:
        raise RobustlensError(
            f"The {attack} attack needs RGB images whose sides are multiples of {multiple}, "
            f"not {channels}x{height}x{width}. Resize them."
        )

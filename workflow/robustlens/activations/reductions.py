"""What is kept of a layer's output. Each returns an array of its own on the CPU."""

import numpy as np
import torch
from torch import Tensor

from robustlens.similarity.gram import Floats, add_centred_gram, to_triangle, triangle_of


def gram_triangle(output: Tensor) -> Floats:
    if output.ndim == 4 and not output.is_contiguous():
        output = output.permute(0, 2, 3, 1)  # column order is immaterial, and this spares a copy
    features = _at_least_float32(output).reshape(len(output), -1)
    if features.device.type == "cpu":
        # NumPy computes only half of a symmetric product, which makes it twice as fast as torch.
        with np.errstate(invalid="ignore", over="ignore"):
            return triangle_of(features.numpy())
    gram = features.new_zeros((len(features), len(features)), dtype=torch.float64)
    add_centred_gram(gram, features)
    return to_triangle(gram.cpu().numpy(), features[0].cpu().numpy())


def raw(output: Tensor) -> Floats:
    """(N, C * H * W)."""
    return _at_least_float32(output).reshape(len(output), -1).cpu().numpy().copy()


def pooled(output: Tensor) -> Floats:
    """(N, C): the mean of a feature map (N, C, H, W) over space, or of tokens (N, L, C)."""
    axes = {4: (2, 3), 3: (1,)}.get(output.ndim)
    return raw(_at_least_float32(output).mean(axes) if axes else output)


def _at_least_float32(output: Tensor) -> Tensor:
    return output.detach() if output.dtype == torch.float64 else output.detach().float()


FEATURES = {"raw": raw, "pooled": pooled}

"""What is kept of a layer's output. Each returns arrays of its own on the CPU."""

import torch
from torch import Tensor

from robustlens.similarity.geometry import Geometry, Moments
from robustlens.similarity.gram import CHUNK, Floats, to_triangle

ANCHOR_ROWS = 16  # their mean is near enough to the batch's that float32 loses no digit
BANDS = 4  # of rows; only what lies on or below each one's diagonal block is multiplied


def gram_triangle(output: Tensor) -> Floats:
    if output.ndim == 4 and not output.is_contiguous():
        output = output.permute(0, 2, 3, 1)  # column order is immaterial, and this spares a copy
    features = _at_least_float32(output).reshape(len(output), -1)
    count = len(features)
    band = max(64, count // BANDS)
    lower = features.new_zeros((count, count), dtype=torch.float64)
    scratch = features.new_empty(count * min(CHUNK, features.shape[1]))
    for chunk in features.split(CHUNK, dim=1):
        shifted = scratch[: chunk.numel()].view(chunk.shape)
        torch.sub(chunk, chunk[:ANCHOR_ROWS].mean(0), out=shifted)
        for row in range(0, count, band):
            lower[row:, row : row + band] += _products(shifted[row:], shifted[row : row + band])
    gram = lower.tril() + lower.tril(-1).T
    means = gram.mean(0)
    gram += means.mean() - means - means[:, None]
    return to_triangle(gram.cpu().numpy(), features[0].cpu().numpy())


def _products(rows: Tensor, columns: Tensor) -> Tensor:
    """On AMD processors oneDNN multiplies twice as fast as MKL, which torch would choose."""
    if rows.is_cpu and rows.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        # What torch.compile calls. The public way, `to_mkldnn`, copies both and costs a fifth more.
        product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, columns, None, "none", [], "")
        return product
    return rows @ columns.T


def raw(output: Tensor) -> Floats:
    """(N, C * H * W)."""
    return _at_least_float32(output).reshape(len(output), -1).cpu().numpy().copy()


def pooled(output: Tensor) -> Floats:
    """(N, C): the mean of a feature map (N, C, H, W) over space, or of tokens (N, L, C)."""
    axes = {4: (2, 3), 3: (1,)}.get(output.ndim)
    return raw(_at_least_float32(output).mean(axes) if axes else output)


def _at_least_float32(output: Tensor) -> Tensor:
    return output.detach() if output.dtype == torch.float64 else output.detach().float()


def moments(output: Tensor) -> Floats:
    """`geometry.Moments`, packed. A chunk at a time is raised to float64."""
    features = output.detach().reshape(len(output), -1)
    along, sums, square = features.new_zeros((3, len(features)), dtype=torch.float64)
    for chunk in map(Tensor.double, features.split(CHUNK, dim=1)):
        mean = chunk.mean(0)
        along, sums, square = (
            along + (chunk - mean) @ mean,
            sums + chunk.sum(1),
            square + mean @ mean,
        )
    return Moments(
        along.cpu().numpy(), sums.cpu().numpy(), float(square[0]), features.shape[1]
    ).packed()


def geometry(output: Tensor) -> Geometry:
    rounding = torch.finfo(_at_least_float32(output[:1]).dtype).eps
    return Geometry(gram_triangle(output), Moments.unpacked(moments(output)), rounding)


FEATURES = {"raw": raw, "pooled": pooled}

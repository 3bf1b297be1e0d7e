"""Reduces a layer's output to what is kept of it: a Gram triangle, moments or features.

No result shares memory with the layer's output. Only `raw` and `geometry` copy their result to the
host. The other reductions stay on the device, and do not wait for it.
"""

from functools import lru_cache

import torch
from torch import Tensor

from robustlens.runtime.hardware.devices import on_host
from robustlens.similarity.geometry import Geometry, Moments
from robustlens.similarity.gram import CHUNK, constant_below

# The mean of this many rows is subtracted before multiplying. It is near enough to the mean of the
# whole batch that float32 loses no digit.
ANCHOR_ROWS = 16
# The symmetric Gram matrix is computed in this many bands, each from its diagonal block downwards.
BANDS = 4


def gram_triangle(output: Tensor) -> Tensor:
    """Return the batch's centred Gram matrix as a triangle (see similarity/gram.py), in float64.

    The triangle is all zero if the output is constant to within rounding.
    """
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
    triangle = gram.flatten()[_triangle_positions(count, gram.device)]
    noise, floor = constant_below(torch.finfo(features.dtype).eps)
    largest_noise = (noise * features[0].double().square().sum()).clamp_min(floor)
    return triangle.masked_fill_(gram.diagonal().mean() <= largest_noise, 0)


@lru_cache(maxsize=2)  # Batches come in two sizes at most.
def _triangle_positions(count: int, device: torch.device) -> Tensor:
    """Return the indices in a flattened matrix of its diagonal, and then of its upper triangle."""
    rows, columns = torch.triu_indices(count, count, 1, device=device)
    return torch.cat([torch.arange(count, device=device) * (count + 1), rows * count + columns])


def _products(rows: Tensor, columns: Tensor) -> Tensor:
    """Return `rows @ columns.T`, through oneDNN on a CPU with AVX-512.

    torch would choose MKL, which leaves AMD's AVX-512 unused. oneDNN is twice as fast.
    """
    has_avx512 = rows.is_cpu and torch.backends.cpu.get_cpu_capability() == "AVX512"
    if has_avx512 and rows.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        # torch.compile calls this private operator too. The public way, `to_mkldnn`, copies both
        # operands and costs a fifth more.
        product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, columns, None, "none", [], "")
        return product
    return rows @ columns.T


def raw(output: Tensor) -> Tensor:
    """Return the output flattened to (N, C * H * W), on the CPU.

    It is copied there at once, since a GPU could not hold the outputs of all layers.
    """
    return _at_least_float32(output).reshape(len(output), -1).to("cpu", copy=True)


def pooled(output: Tensor) -> Tensor:
    """Return the mean (N, C) of a feature map (N, C, H, W) over space, or of tokens (N, L, C)."""
    axes = {4: (2, 3), 3: (1,)}.get(output.ndim)
    features = _at_least_float32(output)
    return features.mean(axes) if axes else features.reshape(len(output), -1).clone()


def _at_least_float32(output: Tensor) -> Tensor:
    return output.detach() if output.dtype == torch.float64 else output.detach().float()


def moments(output: Tensor) -> Tensor:
    """Return the fields of `geometry.Moments`, packed in one row.

    The features are converted to float64 a chunk at a time, to save memory.
    """
    features = output.detach().reshape(len(output), -1)
    along, sums, square = features.new_zeros((3, len(features)), dtype=torch.float64)
    for chunk in map(Tensor.double, features.split(CHUNK, dim=1)):
        mean = chunk.mean(0)
        along, sums, square = (
            along + (chunk - mean) @ mean,
            sums + chunk.sum(1),
            square + mean @ mean,
        )
    return torch.cat([along, sums, square[:1], square.new_full((1,), features.shape[1])])


def geometry(output: Tensor) -> Geometry:
    """Return the batch's `Geometry`, which holds its Gram triangle and moments on the host."""
    rounding = torch.finfo(_at_least_float32(output[:1]).dtype).eps
    triangle, packed = on_host({"gram": gram_triangle(output), "moments": moments(output)}).values()
    return Geometry(triangle, Moments.unpacked(packed), rounding)


FEATURES = {"raw": raw, "pooled": pooled}

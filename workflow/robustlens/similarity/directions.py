"""Finds a centred layer's principal directions in sample space: its left singular vectors.

Directions that are zero to within rounding are dropped. The singular values that are returned are
those of the layer after it is scaled to a Frobenius norm of 1.
"""

from collections.abc import Iterator

import numpy as np

from robustlens.runtime.hardware.memory import require_memory
from robustlens.similarity.gram import ROUNDING, Floats

BLOCK_VALUES = 2**17  # values converted to float64 at a time: few enough to stay in the cache


def principal_directions(features: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the centred features, all directions (samples, rank), and their singular values."""
    samples, width = features.shape
    require_memory(
        8 * (samples * width + 3 * samples * min(samples, width)),
        f"Decomposing {samples:,} images of {width:,} features",
        "Use fewer images, or CKA or SVCCA.",
    )
    centred = features.astype(np.float64)
    if not np.isfinite(centred).all():
        centred[:] = 0
    noise = ROUNDING * float(np.finfo(features.dtype).eps) * float(np.linalg.norm(centred))
    centred -= centred[0].copy()
    centred -= centred.mean(0)
    resolution = max(samples, width) * np.finfo(np.float64).eps
    if width > samples:
        squares, basis = np.linalg.eigh(centred @ centred.T)
        basis, singular_values = basis[:, ::-1], np.sqrt(squares[::-1].clip(0))
        resolution = np.sqrt(samples * np.finfo(np.float64).eps)  # squaring halves the digits
    else:
        basis, singular_values, _ = np.linalg.svd(centred, full_matrices=False)
    nonzero = singular_values > max(noise, resolution * singular_values[0])
    return (
        centred,
        basis[:, nonzero],
        singular_values[nonzero] / (np.linalg.norm(singular_values[nonzero]) or 1),
    )


def leading_directions(features: Floats, count: int) -> tuple[Floats, Floats]:
    """Return up to `count` of the strongest directions, and their singular values.

    Lanczos iteration finds them without a copy of the features and without a Gram matrix.
    """
    from scipy.sparse.linalg import LinearOperator, eigsh

    samples, width = features.shape
    mean = features.mean(0, np.float64)

    def blocks() -> Iterator[Floats]:
        rows = max(BLOCK_VALUES // width, 1)
        return (features[first : first + rows] - mean for first in range(0, samples, rows))

    total = sum(float(np.vdot(block, block)) for block in blocks())
    size = np.sqrt(total + samples * (mean @ mean))
    noise = ROUNDING * float(np.finfo(features.dtype).eps) * size
    if not np.sqrt(total) > noise:  # The layer is constant, or not finite.
        return np.zeros((samples, 0)), np.zeros(0)

    covariance = LinearOperator(
        (width, width),
        lambda vector: sum((block @ vector) @ block for block in blocks()),
        dtype=float,
    )
    start = np.random.RandomState(0).randn(width)
    _, axes = eigsh(covariance, count, v0=start, tol=1e-9)
    projected = np.concatenate([block @ axes for block in blocks()])
    basis, singular_values, _ = np.linalg.svd(projected, full_matrices=False)
    nonzero = singular_values > max(
        noise, np.sqrt(samples * np.finfo(float).eps) * singular_values[0]
    )
    return basis[:, nonzero], singular_values[nonzero] / np.sqrt(total)

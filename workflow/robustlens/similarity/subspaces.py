"""CCA, SVCCA, PWCCA and Procrustes. Each layer is decomposed once; a pair is then a small SVD."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

from robustlens.errors import RobustlensError
from robustlens.similarity.gram import ROUNDING, Floats

SVCCA_COMPONENTS = 20  # as in the code of Cianfarani et al. 2022


@dataclass(frozen=True)
class Subspace:
    """A centred layer's principal directions among the samples, without numerically null ones."""

    basis: Floats  # (samples, rank), orthonormal
    strengths: Floats  # singular values of the layer scaled to a Frobenius norm of 1
    width: int
    loadings: Floats | None  # (rank, width): the layer's columns in that basis


def decompose(
    layers: Iterable[Floats],
    metric: str,
    components: int = SVCCA_COMPONENTS,
    variance: float | None = None,
) -> list[Subspace]:
    """SVCCA keeps `components` directions or, if given, enough to explain a share `variance`."""
    if components < 1 or not (variance is None or 0 < variance <= 1):
        raise RobustlensError("SVCCA needs components of at least 1, or a variance in (0, 1].")
    subspaces = []
    for features in layers:
        centred, basis, strengths = _principal_directions(features)
        if metric == "svcca":
            explained = np.cumsum(strengths**2)
            kept = components if variance is None else int((explained < variance).sum()) + 1
            basis, strengths = basis[:, :kept].copy(), strengths[:kept]
        loadings = basis.T @ centred if metric == "pwcca" else None
        subspaces.append(Subspace(basis, strengths, features.shape[1], loadings))
    return subspaces


def layer_scores(left: Sequence[Subspace], right: Sequence[Subspace], metric: str) -> Floats:
    """Every pair's score. The row or column of a constant or non-finite layer is NaN."""
    if metric != "procrustes":
        _check_sample_count(left, right, metric)
    mirrored = right is left and metric != "pwcca"
    scores = np.full((len(left), len(right)), np.nan)

    def fill(row: int) -> None:
        for column in range(row if mirrored else 0, len(right)):
            if len(left[row].strengths) and len(right[column].strengths):
                scores[row, column] = SCORES[metric](left[row], right[column])

    # LAPACK shares so small a matrix badly among threads, so each thread takes whole rows.
    blas = ThreadpoolController().select(user_api="blas")
    threads = max((library["num_threads"] for library in blas.info()), default=1)
    with blas.limit(limits=1 if len(left) > 1 else threads), ThreadPoolExecutor(threads) as pool:
        list(pool.map(fill, range(len(left))))
    return np.where(np.tri(*scores.shape, dtype=bool), scores.T, scores) if mirrored else scores


def _principal_directions(features: Floats) -> tuple[Floats, Floats, Floats]:
    samples, width = features.shape
    centred = features.astype(np.float64)
    if not np.isfinite(centred).all():
        centred[:] = 0
    noise = ROUNDING * float(np.finfo(features.dtype).eps) * float(np.linalg.norm(centred))
    centred -= centred[0].copy()
    centred -= centred.mean(0)
    resolution = max(samples, width) * np.finfo(np.float64).eps
    if width > samples:
        squares, basis = np.linalg.eigh(centred @ centred.T)
        basis, strengths = basis[:, ::-1], np.sqrt(squares[::-1].clip(0))
        resolution = np.sqrt(samples * np.finfo(np.float64).eps)  # squaring halves the digits
    else:
        basis, strengths, _ = np.linalg.svd(centred, full_matrices=False)
    kept = strengths > max(noise, resolution * strengths[0])
    return centred, basis[:, kept], strengths[kept] / (np.linalg.norm(strengths[kept]) or 1)


def _check_sample_count(left: Sequence[Subspace], right: Sequence[Subspace], metric: str) -> None:
    """Subspaces of ranks p and q in n - 1 dimensions share p + q - (n - 1), whatever the data."""
    samples = len(left[0].basis)
    p, q = (max(len(layer.strengths) for layer in side) for side in (left, right))
    forced = p + q - (samples - 1)
    reason = (
        f"{metric.upper()} has too few samples: with {samples} samples and ranks {p} and {q}, "
        f"{forced} of {min(p, q)} correlations are trivially 1. Use well over {p + q} samples, "
        "fewer features or components, or CKA."
    )
    if forced > min(p, q) / 2:
        raise RobustlensError(reason)
    if forced > 0:
        warnings.warn(reason, stacklevel=5)


def _mean_correlation(first: Subspace, second: Subspace) -> float:
    return float(np.linalg.svdvals(first.basis.T @ second.basis).clip(max=1).mean())


def _weighted_correlation(first: Subspace, second: Subspace) -> float:
    """Morcos et al. 2018, weighted by the side with fewer columns (the first on a tie)."""
    if second.width < first.width:
        first, second = second, first
    assert first.loadings is not None
    variates, correlations, _ = np.linalg.svd(first.basis.T @ second.basis, full_matrices=False)
    weights = np.abs(variates.T @ first.loadings).sum(1)
    return float(np.average(correlations.clip(max=1), weights=weights))


def _procrustes_similarity(first: Subspace, second: Subspace) -> float:
    """2 - d = 2 |X'Y|_* (Cianfarani et al. 2022, equations 6 and 7)."""
    product = first.strengths[:, None] * (first.basis.T @ second.basis) * second.strengths
    return min(2 * float(np.linalg.svdvals(product).sum()), 2.0)


SCORES: dict[str, Callable[[Subspace, Subspace], float]] = {
    "cca": _mean_correlation,
    "svcca": _mean_correlation,
    "pwcca": _weighted_correlation,
    "procrustes": _procrustes_similarity,
}

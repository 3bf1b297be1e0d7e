"""CCA, SVCCA, PWCCA and Procrustes. Each layer is decomposed once; a pair is then a small SVD."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from threadpoolctl import ThreadpoolController

from robustlens.errors import RobustlensError
from robustlens.similarity.base import OverFeatures
from robustlens.similarity.gram import ROUNDING, Floats


@dataclass(frozen=True)
class Subspace:
    """A centred layer's principal directions among the samples, without numerically null ones."""

    basis: Floats  # (samples, rank), orthonormal
    strengths: Floats  # singular values of the layer scaled to a Frobenius norm of 1
    width: int
    loadings: Floats | None = None  # (rank, width): the layer's columns in that basis


class _OverSubspaces(OverFeatures):
    symmetric: ClassVar[bool] = True

    def prepare(self, features: Floats) -> Subspace:
        _, basis, strengths = _principal_directions(features)
        return Subspace(basis, strengths, features.shape[1])

    @abstractmethod
    def score(self, first: Subspace, second: Subspace) -> float: ...

    def scores(self, left: Sequence[Subspace], right: Sequence[Subspace]) -> Floats:
        """The row or column of a layer that is constant, or not finite, is NaN."""
        mirrored = right is left and self.symmetric
        scores = np.full((len(left), len(right)), np.nan)

        def fill(row: int) -> None:
            for column in range(row if mirrored else 0, len(right)):
                if len(left[row].strengths) and len(right[column].strengths):
                    scores[row, column] = self.score(left[row], right[column])

        # LAPACK shares so small a matrix badly among threads, so each thread takes whole rows.
        blas = ThreadpoolController().select(user_api="blas")
        threads = max((library["num_threads"] for library in blas.info()), default=1)
        with (
            blas.limit(limits=1 if len(left) > 1 else threads),
            ThreadPoolExecutor(threads) as pool,
        ):
            list(pool.map(fill, range(len(left))))
        return np.where(np.tri(*scores.shape, dtype=bool), scores.T, scores) if mirrored else scores


class Cca(_OverSubspaces):
    """The mean canonical correlation."""

    def score(self, first: Subspace, second: Subspace) -> float:
        return float(np.linalg.svdvals(first.basis.T @ second.basis).clip(max=1).mean())

    def scores(self, left: Sequence[Subspace], right: Sequence[Subspace]) -> Floats:
        _check_sample_count(left, right, type(self).__name__)
        return super().scores(left, right)


@dataclass(frozen=True)
class Svcca(Cca):
    """CCA of the top `components` directions or, if given, of enough to explain `variance`."""

    components: int
    variance: float | None

    holds_on_quarters = True

    def __post_init__(self) -> None:
        if self.components < 1 or not (self.variance is None or 0 < self.variance <= 1):
            raise RobustlensError("SVCCA needs components of at least 1, or a variance in (0, 1].")

    def prepare(self, features: Floats) -> Subspace:
        whole, kept = super().prepare(features), self.components
        if self.variance is not None:
            kept = int((np.cumsum(whole.strengths**2) < self.variance).sum()) + 1
        return Subspace(whole.basis[:, :kept].copy(), whole.strengths[:kept], whole.width)


class Pwcca(Cca):
    """Morcos et al. 2018, weighted by the side with fewer columns (the first on a tie)."""

    symmetric = False

    def prepare(self, features: Floats) -> Subspace:
        centred, basis, strengths = _principal_directions(features)
        return Subspace(basis, strengths, features.shape[1], basis.T @ centred)

    def score(self, first: Subspace, second: Subspace) -> float:
        if second.width < first.width:
            first, second = second, first
        assert first.loadings is not None
        variates, correlations, _ = np.linalg.svd(first.basis.T @ second.basis, full_matrices=False)
        weights = np.abs(variates.T @ first.loadings).sum(1)
        return float(np.average(correlations.clip(max=1), weights=weights))


class Procrustes(_OverSubspaces):
    """2 - d = 2 |X'Y|_* (Cianfarani et al. 2022, equations 6 and 7)."""

    holds_on_quarters = True

    def score(self, first: Subspace, second: Subspace) -> float:
        product = first.strengths[:, None] * (first.basis.T @ second.basis) * second.strengths
        return min(2 * float(np.linalg.svdvals(product).sum()), 2.0)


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

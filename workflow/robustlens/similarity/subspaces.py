"""CCA, SVCCA, PWCCA and Procrustes. Each layer is decomposed once; a pair is then a small SVD."""

from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from robustlens.errors import RobustlensError
from robustlens.similarity.base import OverFeatures
from robustlens.similarity.directions import leading_directions, principal_directions
from robustlens.similarity.gram import Floats

LARGEST_DECOMPOSED = 2048  # Beyond this many images and features, SVCCA finds only what it keeps.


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
        _, basis, strengths = principal_directions(features)
        return Subspace(basis, strengths, features.shape[1])

    def reordered(self, prepared: Subspace, rows: NDArray[np.intp]) -> Subspace:
        return replace(prepared, basis=prepared.basis[rows])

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
        leading = self._leading(features) if min(features.shape) > LARGEST_DECOMPOSED else None
        whole, kept = leading or super().prepare(features), self.components
        if self.variance is not None:
            kept = int((np.cumsum(whole.strengths**2) < self.variance).sum()) + 1
        return Subspace(whole.basis[:, :kept].copy(), whole.strengths[:kept], whole.width)

    def _leading(self, features: Floats) -> Subspace | None:
        """Enough directions, unless they are so many that finding all of them is quicker."""
        count = self.components
        while count <= min(features.shape) // 8:
            basis, strengths = leading_directions(features, count)
            is_enough = self.variance is None or np.square(strengths).sum() >= self.variance
            if is_enough or len(strengths) < count:
                return Subspace(basis, strengths, features.shape[1])
            count *= 4
        return None


class Pwcca(Cca):
    """Morcos et al. 2018, weighted by the side with fewer columns (the first on a tie)."""

    symmetric = False

    def prepare(self, features: Floats) -> Subspace:
        centred, basis, strengths = principal_directions(features)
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


def _check_sample_count(left: Sequence[Subspace], right: Sequence[Subspace], metric: str) -> None:
    """Subspaces of ranks p and q in n - 1 dimensions share p + q - (n - 1), whatever the data."""
    samples = len(left[0].basis)
    p, q = (max(len(layer.strengths) for layer in side) for side in (left, right))
    forced = p + q - (samples - 1)
    if forced > 0:
        raise RobustlensError(
            f"{metric.upper()} has too few samples: with {samples} samples and ranks {p} and {q}, "
            f"{forced} of {min(p, q)} correlations are trivially 1. Use well over {p + q} samples, "
            "fewer features or components, or CKA."
        )

"""Computes CCA, SVCCA, PWCCA and Procrustes similarity.

Each layer is decomposed once, after which a pair of layers takes only a small SVD.
"""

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

# If both images and features number more than this, SVCCA computes only the leading directions.
LARGEST_DECOMPOSED = 2048


@dataclass(frozen=True)
class Subspace:
    """Holds a centred layer's principal directions in sample space, as directions.py finds them.

    Directions that are zero to within rounding are left out.
    """

    basis: Floats  # (samples, rank), orthonormal
    singular_values: Floats  # singular values of the layer scaled to a Frobenius norm of 1
    width: int  # the number of features
    loadings: Floats | None = None  # (rank, width): the layer's columns in that basis


class _OverSubspaces(OverFeatures):
    """Decomposes each layer into a `Subspace`, and scores pairs of subspaces."""

    symmetric: ClassVar[bool] = True

    def prepare(self, features: Floats) -> Subspace:
        _, basis, singular_values = principal_directions(features)
        return Subspace(basis, singular_values, features.shape[1])

    def reordered(self, prepared: Subspace, rows: NDArray[np.intp]) -> Subspace:
        return replace(prepared, basis=prepared.basis[rows])

    @abstractmethod
    def score(self, first: Subspace, second: Subspace) -> float:
        """Return the score of one pair of layers."""

    def scores(self, left: Sequence[Subspace], right: Sequence[Subspace]) -> Floats:
        """Score all pairs of layers. A constant or non-finite layer gets a row or column of NaN."""
        mirrored = right is left and self.symmetric
        scores = np.full((len(left), len(right)), np.nan)

        def fill(row: int) -> None:
            for column in range(row if mirrored else 0, len(right)):
                if len(left[row].singular_values) and len(right[column].singular_values):
                    scores[row, column] = self.score(left[row], right[column])

        # LAPACK parallelises such small matrices badly, so each thread fills whole rows of scores.
        blas = ThreadpoolController().select(user_api="blas")
        threads = max((library["num_threads"] for library in blas.info()), default=1)
        with (
            blas.limit(limits=1 if len(left) > 1 else threads),
            ThreadPoolExecutor(threads) as pool,
        ):
            list(pool.map(fill, range(len(left))))
        return np.where(np.tri(*scores.shape, dtype=bool), scores.T, scores) if mirrored else scores


class Cca(_OverSubspaces):
    """Computes the mean canonical correlation."""

    def score(self, first: Subspace, second: Subspace) -> float:
        return float(np.linalg.svdvals(first.basis.T @ second.basis).clip(max=1).mean())

    def scores(self, left: Sequence[Subspace], right: Sequence[Subspace]) -> Floats:
        _check_sample_count(left, right, type(self).__name__)
        return super().scores(left, right)


@dataclass(frozen=True)
class Svcca(Cca):
    """Computes CCA on each layer's leading principal directions.

    It keeps the top `components` directions or, if `variance` is given, enough directions to
    explain that share of the variance.
    """

    components: int
    variance: float | None

    has_error_from_quarters = True

    def __post_init__(self) -> None:
        if self.components < 1 or not (self.variance is None or 0 < self.variance <= 1):
            raise RobustlensError("SVCCA needs components of at least 1, or a variance in (0, 1].")

    def prepare(self, features: Floats) -> Subspace:
        leading = self._leading(features) if min(features.shape) > LARGEST_DECOMPOSED else None
        subspace, count = leading or super().prepare(features), self.components
        if self.variance is not None:
            count = int((np.cumsum(subspace.singular_values**2) < self.variance).sum()) + 1
        return Subspace(
            subspace.basis[:, :count].copy(), subspace.singular_values[:count], subspace.width
        )

    def _leading(self, features: Floats) -> Subspace | None:
        """Return enough leading directions, or None if a full decomposition would be quicker."""
        count = self.components
        while count <= min(features.shape) // 8:
            basis, singular_values = leading_directions(features, count)
            is_enough = self.variance is None or np.square(singular_values).sum() >= self.variance
            if is_enough or len(singular_values) < count:
                return Subspace(basis, singular_values, features.shape[1])
            count *= 4
        return None


class Pwcca(Cca):
    """Computes projection-weighted CCA (Morcos et al. 2018).

    The weights come from the side with fewer columns, or from the first side on a tie.
    """

    symmetric = False

    def prepare(self, features: Floats) -> Subspace:
        centred, basis, singular_values = principal_directions(features)
        return Subspace(basis, singular_values, features.shape[1], basis.T @ centred)

    def score(self, first: Subspace, second: Subspace) -> float:
        if second.width < first.width:
            first, second = second, first
        assert first.loadings is not None
        variates, correlations, _ = np.linalg.svd(first.basis.T @ second.basis, full_matrices=False)
        weights = np.abs(variates.T @ first.loadings).sum(1)
        return float(np.average(correlations.clip(max=1), weights=weights))


class Procrustes(_OverSubspaces):
    """Computes the Procrustes similarity 2 - d = 2 |X'Y|_*, where |.|_* is the nuclear norm.

    See Cianfarani et al. 2022, equations 6 and 7.
    """

    has_error_from_quarters = True

    def score(self, first: Subspace, second: Subspace) -> float:
        product = (
            first.singular_values[:, None] * (first.basis.T @ second.basis) * second.singular_values
        )
        return min(2 * float(np.linalg.svdvals(product).sum()), 2.0)


def _check_sample_count(left: Sequence[Subspace], right: Sequence[Subspace], metric: str) -> None:
    """Refuse CCA if there are so few samples that some correlations are 1 for any data.

    Centred data of n samples has n - 1 dimensions, in which subspaces of ranks p and q always share
    at least p + q - (n - 1) dimensions.
    """
    samples = len(left[0].basis)
    p, q = (max(len(layer.singular_values) for layer in side) for side in (left, right))
    forced = p + q - (samples - 1)
    if forced > 0:
        raise RobustlensError(
            f"{metric.upper()} has too few samples: with {samples} samples and ranks {p} and {q}, "
            f"{forced} of {min(p, q)} correlations are trivially 1. Use well over {p + q} samples, "
            "fewer features or components, or CKA."
        )

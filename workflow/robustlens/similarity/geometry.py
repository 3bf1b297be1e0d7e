"""Describes a layer by its Gram matrix, and derives distances, cosines and spectra from it.

K is the centred Gram matrix, and G the uncentred one. Whatever a measure derives from a layer is
cached, so that other pairs of layers and other measures reuse it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from robustlens.errors import RobustlensError
from robustlens.similarity.gram import Floats, samples_in, triangle_of, upper_pairs

Derived = TypeVar("Derived")
Settings = ParamSpec("Settings")
# Eigenvalues below this share of the largest are dropped, even if float64 could resolve them.
LEAST_EIGENVALUE = 1e-10


class Moments(NamedTuple):
    """Holds what centring removes from a Gram matrix: G_ij = K_ij + along_i + along_j + square."""

    along: Floats  # <x_i - mean, mean>
    sums: Floats  # the sum of each image's features
    square: float  # |mean|^2
    width: int  # the number of features

    @classmethod
    def unpacked(cls, row: Floats) -> Self:
        """Read the moments from a flat row, as `activations.reductions.moments` packs them."""
        along, sums = np.split(row[:-2], 2)
        return cls(along, sums, float(row[-2]), int(row[-1]))

    @classmethod
    def of(cls, features: Floats) -> Self:
        """Compute the moments of activations (images, features)."""
        mean = features.mean(0, np.float64)
        along = np.einsum("ij,j->i", features, mean, dtype=np.float64) - (square := mean @ mean)
        return cls(along, features.sum(1, np.float64), float(square), features.shape[1])


@dataclass(frozen=True, eq=False)
class Geometry:
    """Holds one layer's centred Gram matrix as a triangle, and caches what is derived from it.

    `rounding` is the relative precision of the activations that `triangle` was computed from.
    """

    triangle: Floats
    moments: Moments | None
    rounding: float
    derived: dict[Any, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, features: Floats) -> Self:
        """Compute the geometry of activations (images, features)."""
        with np.errstate(invalid="ignore"):
            parts = triangle_of(features), Moments.of(features)
        return cls(*parts, float(np.finfo(features.dtype).eps))

    @property
    def samples(self) -> int:
        return samples_in(self.triangle)

    @property
    def tolerance(self) -> float:
        """Return how far rounding may have moved a cosine between two images."""
        return max(4 * self.rounding, 1e-12)

    @property
    def is_defined(self) -> bool:
        """Return whether the layer can be compared: it is finite, and not constant."""
        return bool(self.triangle.any() and np.isfinite(self.triangle).all())

    @property
    def required_moments(self) -> Moments:
        """Return the moments, or raise an error if they were not stored."""
        if self.moments is None:
            raise RobustlensError(
                "This measure needs the uncentred Gram matrix, and the store has only the centred "
                "one. Compare stores that were extracted for this measure."
            )
        return self.moments

    def centred(self) -> Floats:
        """Return the full centred Gram matrix, K."""
        gram, pairs = np.zeros((self.samples,) * 2), upper_pairs(self.samples)
        gram[pairs] = self.triangle[self.samples :]
        gram += gram.T
        np.fill_diagonal(gram, self.triangle[: self.samples])
        return gram

    def uncentred(self) -> Floats:
        """Return the full uncentred Gram matrix, G."""
        along, _, square, _ = self.required_moments
        return self.centred() + along + along[:, None] + square

    def of_rows(self, rows: NDArray[np.intp]) -> Self:
        """Return the geometry of the images at `rows`, in that order, centred on their own mean."""
        gram, moments = self.centred()[np.ix_(rows, rows)], self.moments
        means = gram.mean(0)
        gram += means.mean() - means - means[:, None]
        if moments:
            along = moments.along[rows] + means
            square = moments.square + moments.along[rows].mean() + along.mean()
            moments = Moments(along - along.mean(), moments.sums[rows], square, moments.width)
        triangle = np.concatenate([gram.diagonal(), gram[upper_pairs(len(rows))]])
        return type(self)(triangle, moments, self.rounding)

    def shuffled(self, rows: NDArray[np.intp]) -> "Geometry":
        """Return the geometry with its images permuted by `rows`.

        `rows` must cover all images. Cached eigenvectors are then permuted, and not computed again.
        """
        if (key := rows.tobytes()) not in self.derived:
            self.derived[key] = self.of_rows(rows)
        permuted: Geometry = self.derived[key]
        for cached in {(_decompose, (centred,)) for centred in (True, False)} & self.derived.keys():
            permuted.derived[cached] = self.derived[cached][0], self.derived[cached][1][rows]
        return permuted


def once_per_layer(
    derive: Callable[Concatenate[Geometry, Settings], Derived],
) -> Callable[Concatenate[Geometry, Settings], Derived]:
    """Decorate a function of a layer, so that its results are cached in the layer's `derived`."""

    @wraps(derive)
    def cached(layer: Geometry, /, *settings: Settings.args, **named: Settings.kwargs) -> Derived:
        if (key := (derive, settings, *named.items())) not in layer.derived:
            layer.derived[key] = derive(layer, *settings, **named)
        return cast(Derived, layer.derived[key])

    return cached


@once_per_layer
def distances(layer: Geometry) -> Floats:
    """Return the matrix of Euclidean distances between the images."""
    gram = layer.centred()
    return np.asarray(np.sqrt((gram.diagonal() + gram.diagonal()[:, None] - 2 * gram).clip(0)))


@once_per_layer
def cosines(layer: Geometry) -> Floats:
    """Return the matrix of cosines between the images' uncentred activations."""
    return unit_diagonal(layer.uncentred(), layer.rounding)


def unit_diagonal(gram: Floats, rounding: float) -> Floats:
    """Normalise a Gram matrix to cosines.

    An image of length zero, to within rounding, has a cosine of 0 with every image.
    """
    squares = gram.diagonal()
    lengths = np.sqrt(np.where(squares > 4 * rounding * squares.mean(), squares, np.inf))
    return np.asarray(gram / lengths / lengths[:, None])


def _decompose(layer: Geometry, centred: bool) -> tuple[Floats, Floats]:
    """Return the eigenvalues above rounding error, largest first, and their eigenvectors."""
    values, vectors = np.linalg.eigh(layer.centred() if centred else layer.uncentred())
    nonzero = values > max(layer.rounding / 4, LEAST_EIGENVALUE) * values[-1]
    return values[nonzero][::-1], np.ascontiguousarray(vectors[:, nonzero][:, ::-1])


spectrum = once_per_layer(_decompose)


def factor(layer: Geometry, centred: bool) -> Floats:
    """Return F such that F F' is the Gram matrix, which can stand in for its activations."""
    values, vectors = spectrum(layer, centred)
    return np.asarray(vectors * np.sqrt(values))


def basis(layer: Geometry, centred: bool) -> Floats:
    """Return an orthonormal basis (samples, rank) of the space that the layer's features span.

    A weak direction counts as much in a basis as a strong one, so only directions well above
    rounding error are included.
    """
    values, vectors = spectrum(layer, centred)
    return vectors[:, values > 8 * layer.rounding * values[0]]


def nearest(nearness: Floats, count: int, tolerance: float) -> NDArray[np.intp]:
    """Return the indices of each image's `count` nearest other images, nearest first.

    A higher `nearness` means nearer. Values within `tolerance` are ties, and the lower index wins.
    """
    ranked = with_ties(-nearness, tolerance)
    np.fill_diagonal(ranked, np.inf)
    return np.argsort(ranked, axis=1, kind="stable")[:, :count]


def with_ties(values: Floats, tolerance: float) -> Floats:
    """Return `values`, with the entries of a row made equal where only rounding separates them.

    A run of close values that spans far more than `tolerance` is a continuum, and stays as it is.
    """
    order = np.argsort(values, axis=-1)
    ranked = np.take_along_axis(values, order, -1)
    are_apart = np.diff(ranked, axis=-1, prepend=-np.inf, append=np.inf) > tolerance
    lowest = np.maximum.accumulate(np.where(are_apart[..., :-1], ranked, -np.inf), -1)
    highest = np.minimum.accumulate(np.where(are_apart[..., 1:], ranked, np.inf)[..., ::-1], -1)
    tied = np.empty_like(values)
    is_tie = highest[..., ::-1] - lowest <= 4 * tolerance
    np.put_along_axis(tied, order, np.where(is_tie, lowest, ranked), -1)
    return tied

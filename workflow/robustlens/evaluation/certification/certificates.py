"""Holds the votes of randomised smoothing (Cohen et al. 2019), and finds the certified radii.

Nothing here imports torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta, norm

from robustlens.evaluation import Smoothing

COLUMNS = "labels", "guesses", "votes", "fooled_at"


def certified_radius(votes: Any, samples: int, sigma: float, alpha: float) -> NDArray[np.float64]:
    """Return sigma times the normal quantile of the votes' one-sided Clopper-Pearson bound.

    The radius is 0 where that lower bound is under a half, since the smoothed model must abstain.
    """
    lower_bound = beta.ppf(alpha, np.maximum(votes, 1), samples - np.asarray(votes) + 1)
    is_certified = (lower_bound >= 0.5) & (np.asarray(votes) > 0)
    return np.where(is_certified, sigma * norm.ppf(lower_bound), 0.0)


@dataclass(frozen=True)
class Votes:
    """Holds the result of randomised smoothing for each image.

    `guesses` are the classes that a first few noisy copies chose, and `votes` counts the further
    copies that agree. A wrong guess certifies nothing, so its votes are not counted. `fooled_at` is
    the least l2 radius at which an attack fooled the smoothed model. It is infinite if no attack
    succeeded, and NaN if no attack ran.
    """

    smoothing: Smoothing
    labels: NDArray[np.int64]
    guesses: NDArray[np.int64]
    votes: NDArray[np.int64]
    fooled_at: NDArray[np.float64]

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        """Concatenate the votes of several batches."""
        columns = (np.concatenate([getattr(part, name) for part in batches]) for name in COLUMNS)
        return cls(batches[0].smoothing, *columns)

    @classmethod
    def read(cls, file: h5py.File) -> Self:
        """Read the votes that `write` stored."""
        attributes = file.attrs
        sigma, alpha = float(attributes["sigma"]), float(attributes["alpha"])
        smoothing = Smoothing(sigma, int(attributes["samples"]), alpha)
        return cls(smoothing, *(file[name][:] for name in COLUMNS))

    def write(self, file: h5py.File) -> None:
        """Store the votes and the smoothing settings in an open HDF5 file."""
        file.attrs.update(vars(self.smoothing))
        file.update({name: getattr(self, name) for name in COLUMNS})

    @property
    def radii(self) -> NDArray[np.float64]:
        """Return the certified l2 radii, with 0 where the smoothed model abstains or is wrong."""
        return np.where(self.guesses == self.labels, self._radius(self.votes), 0.0)

    @property
    def largest_radius(self) -> float:
        """Return the radius of a unanimous vote. Only more samples or more noise can raise it."""
        return float(self._radius(self.smoothing.samples))

    @property
    def was_attacked(self) -> bool:
        return not np.isnan(self.fooled_at).any()

    def certified_accuracy(self, radii: Sequence[float]) -> list[float]:
        """Return the percentage of images that are certified at each radius."""
        certified = self.radii
        return [100 * float((certified > radius).mean()) for radius in radii]

    def attacked_accuracy(self, radii: Sequence[float]) -> list[float]:
        """Return the percentage of images that withstood the attack at each radius, or NaN.

        The percentages are NaN if the smoothed model was not attacked.
        """
        shares = (100 * float((self.fooled_at > radius).mean()) for radius in radii)
        return [share if self.was_attacked else np.nan for share in shares]

    def _radius(self, votes: Any) -> NDArray[np.float64]:
        smoothing = self.smoothing
        return certified_radius(votes, smoothing.samples, smoothing.sigma, smoothing.alpha)

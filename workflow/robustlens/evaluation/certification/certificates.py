"""The votes of randomised smoothing (Cohen et al. 2019), and the radii that they certify.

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

    It is 0 where that bound is under a half, and the smoothed model must abstain.
    """
    share = beta.ppf(alpha, np.maximum(votes, 1), samples - np.asarray(votes) + 1)
    is_certain = (share >= 0.5) & (np.asarray(votes) > 0)
    return np.where(is_certain, sigma * norm.ppf(share), 0.0)


@dataclass(frozen=True)
class Votes:
    """For each image, the class that a first few noisy copies chose, and its votes among the rest.

    A wrong guess certifies nothing, so its votes are not counted. `fooled_at` is the least l2
    radius at which an attack fooled the smoothed model: infinite if none did, and NaN if none ran.
    """

    smoothing: Smoothing
    labels: NDArray[np.int64]
    guesses: NDArray[np.int64]
    votes: NDArray[np.int64]
    fooled_at: NDArray[np.float64]

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        columns = (np.concatenate([getattr(part, name) for part in batches]) for name in COLUMNS)
        return cls(batches[0].smoothing, *columns)

    @classmethod
    def read(cls, file: h5py.File) -> Self:
        attributes = file.attrs
        sigma, alpha = float(attributes["sigma"]), float(attributes["alpha"])
        smoothing = Smoothing(sigma, int(attributes["samples"]), alpha)
        return cls(smoothing, *(file[name][:] for name in COLUMNS))

    def write(self, file: h5py.File) -> None:
        file.attrs.update(vars(self.smoothing))
        file.update({name: getattr(self, name) for name in COLUMNS})

    @property
    def radii(self) -> NDArray[np.float64]:
        """The certified l2 radii. They are 0 where the smoothed model abstains or errs."""
        return np.where(self.guesses == self.labels, self._radius(self.votes), 0.0)

    @property
    def largest_radius(self) -> float:
        """What a unanimous vote certifies. Only more samples or more noise can raise it."""
        return float(self._radius(self.smoothing.samples))

    @property
    def was_attacked(self) -> bool:
        return not np.isnan(self.fooled_at).any()

    def certified_accuracy(self, radii: Sequence[float]) -> list[float]:
        """Return the percentage of images that are certified at each radius."""
        certified = self.radii
        return [100 * float((certified > radius).mean()) for radius in radii]

    def attacked_accuracy(self, radii: Sequence[float]) -> list[float]:
        """Return the percentage on which no attack within each radius fooled the smoothed model."""
        shares = (100 * float((self.fooled_at > radius).mean()) for radius in radii)
        return [share if self.was_attacked else np.nan for share in shares]

    def _radius(self, votes: Any) -> NDArray[np.float64]:
        smoothing = self.smoothing
        return certified_radius(votes, smoothing.samples, smoothing.sigma, smoothing.alpha)

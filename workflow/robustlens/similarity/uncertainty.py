"""Attaches sampling errors to estimates, so that a sum of estimates has a known error too."""

import math
from dataclasses import dataclass

import numpy as np

from robustlens.similarity.gram import Floats


@dataclass(frozen=True)
class Uncertain:
    """Holds an estimate, `value`, with the deviations that give its sampling error.

    `deviations` has a row for each batch, or other independent part, of the data. To get the
    squared standard error of any sum of entries of `value`, take the same sum within each row of
    `deviations`, and add up the squares. Estimates from the same parts are thereby paired.
    """

    value: Floats
    deviations: Floats
    freedom: int  # degrees of freedom; 0 if the error is unknown

    @classmethod
    def unknown(cls, value: Floats) -> "Uncertain":
        """Return an estimate whose error is not known."""
        return cls(value, np.zeros((0, *np.shape(value))), 0)

    @classmethod
    def from_parts(cls, value: Floats, parts: Floats) -> "Uncertain":
        """Estimate the error from `parts`, the same estimate made on disjoint parts of the data."""
        count = len(parts)
        return cls(value, (parts - parts.mean(0)) / math.sqrt(count * (count - 1)), count - 1)

    @classmethod
    def jackknife(cls, value: Floats, left_out: Floats, passes: int = 1) -> "Uncertain":
        """Estimate the error from `left_out`, the estimates made without each part in turn.

        Several `passes` repeat the same images, so together they count as a single pass.
        """
        count = len(left_out)
        scale = math.sqrt(passes * (count - 1) / count)
        return cls(value, scale * (left_out - left_out.mean(0)), count // passes - 1)

"""Estimates that carry their sampling error, in a form that adds up as the estimates do."""

import math
from dataclasses import dataclass

import numpy as np

from robustlens.similarity.gram import Floats


@dataclass(frozen=True)
class Uncertain:
    """`deviations` has a row for each batch, or other independent part, of the data.

    The squared standard error of any sum of entries of `value` is the sum of squares, over rows, of
    the same sum of deviations. Estimates from the same parts are thereby paired.
    """

    value: Floats
    deviations: Floats
    freedom: int  # degrees of freedom; 0 if the error is unknown

    @classmethod
    def unknown(cls, value: Floats) -> "Uncertain":
        return cls(value, np.zeros((0, *np.shape(value))), 0)

    @classmethod
    def from_parts(cls, value: Floats, parts: Floats) -> "Uncertain":
        """From the same estimate on each of several disjoint parts."""
        count = len(parts)
        return cls(value, (parts - parts.mean(0)) / math.sqrt(count * (count - 1)), count - 1)

    @classmethod
    def jackknife(cls, value: Floats, left_out: Floats, passes: int = 1) -> "Uncertain":
        """From the estimate without each part. Passes repeat images, so they count as one."""
        count = len(left_out)
        scale = math.sqrt(passes * (count - 1) / count)
        return cls(value, scale * (left_out - left_out.mean(0)), count // passes - 1)

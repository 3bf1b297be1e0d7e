"""Defines the declaration of a similarity measure: its range, its inputs and its invariances."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from robustlens.registry import Component
from robustlens.runtime.plugins import check_call, keywords_of

if TYPE_CHECKING:
    from robustlens.similarity.base import Measure


@dataclass(frozen=True)
class MeasureKind(Component):
    """Declares a similarity measure.

    `code` names a function `(x, y)` of two arrays with a row per image, or a subclass of a class in
    base.py. If `gram` is set, the function gets two `geometry.Geometry` objects instead of arrays.

    `invariant` has a letter for each change of one side that leaves the value as it is: O a
    rotation or reflection, P a permutation of the features, S one overall scale, T a translation,
    and L any invertible linear map.
    """

    features: str | None = "raw"  # or "pooled" over space, or None if Gram matrices are enough
    highest: float | None = 1.0  # the top of the measure's range, if known
    decomposes_pairs: bool = True  # for cost estimates: whether each pair of layers is decomposed
    _: KW_ONLY
    lowest: float = 0.0
    is_distance: bool = False  # whether a lower value means more alike
    invariant: str = ""
    gram: str = ""  # "centred" or "uncentred", if it needs such a Gram matrix of all images at once
    needs_baseline: bool = False  # whether even unrelated layers can score as alike
    of_logits: bool = False  # whether the measure makes sense only for two classifiers' outputs

    @property
    def is_batched(self) -> bool:
        """Return whether the measure is summed over batches, and never needs all images at once."""
        return not (self.features or self.gram)

    @property
    def axis_label(self) -> str:
        return f"{self.label} (lower is more alike)" if self.is_distance else self.label

    def pooling(self, pool: str) -> str:
        """Return the pooling that is in effect when `pool` is asked for.

        Some measures take the mean over space anyway, so for them "flatten" amounts to "mean".
        """
        return "mean" if (self.features, pool) == ("pooled", "flatten") else pool

    def make(self, **settings: Any) -> "Measure":
        """Load the measure's code, and return a `Measure` with these settings."""
        from robustlens.similarity.base import OverGrams, PairByPair

        code, completed = self.load(), self.completed(settings)
        if self.is_plugin:
            completed = keywords_of(completed)
            check_call(code, self.name, "" if isinstance(code, type) else "x y", completed)
        if isinstance(code, type):
            return cast("Measure", code(**completed))
        return (OverGrams if self.gram else PairByPair)(partial(code, **completed))

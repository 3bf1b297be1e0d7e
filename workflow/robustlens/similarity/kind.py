"""What the declaration of a similarity measure holds: its range, its inputs and its invariances."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from robustlens.registry import Component
from robustlens.runtime.plugins import check_call, keywords_of

if TYPE_CHECKING:
    from robustlens.similarity.base import Measure


@dataclass(frozen=True)
class MeasureKind(Component):
    """`code` is a function `(x, y)` of two arrays with a row per image, or a class of base.py.

    With `gram` the function gets two `geometry.Geometry` instead. `invariant` has a letter for each
    change of one side that leaves the value as it is: O a rotation or reflection, P a permutation
    of the features, S one overall scale, T a translation, and L any invertible linear map.
    """

    features: str | None = "raw"  # or "pooled" over space; None needs only Gram matrices
    highest: float | None = 1.0  # the top of its range, if that is known
    decomposes_pairs: bool = True  # the cost: whether each pair of layers takes a decomposition
    _: KW_ONLY
    lowest: float = 0.0
    is_distance: bool = False  # whether it falls as two layers grow alike
    invariant: str = ""
    gram: str = ""  # "centred" or "uncentred", if it needs that of all images at once
    needs_baseline: bool = False  # whether unrelated layers score well, so that it needs a baseline
    of_logits: bool = False  # whether it makes sense only for two classifiers' outputs

    @property
    def is_batched(self) -> bool:
        return not (self.features or self.gram)

    @property
    def axis_label(self) -> str:
        return f"{self.label} (lower is more alike)" if self.is_distance else self.label

    def pooling(self, pool: str) -> str:
        """What `pool` comes to, since some measures take the mean over space anyway."""
        return "mean" if (self.features, pool) == ("pooled", "flatten") else pool

    def make(self, **settings: Any) -> "Measure":
        from robustlens.similarity.base import OverGrams, PairByPair

        code, completed = self.load(), self.completed(settings)
        if self.is_plugin:
            completed = keywords_of(completed)
            check_call(code, self.name, "" if isinstance(code, type) else "x y", completed)
        if isinstance(code, type):
            return cast("Measure", code(**completed))
        return (OverGrams if self.gram else PairByPair)(partial(code, **completed))

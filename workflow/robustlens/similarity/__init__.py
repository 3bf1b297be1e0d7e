"""Similarity of two sets of activations: arrays or tensors with one row per sample.

Nothing here imports torch. An undefined score is NaN, and comes with a warning. This file declares
the measures, and loads the functions of `metrics.py` on first use.
"""

from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from robustlens.registry import Component, Registry
from robustlens.registry.settings import Setting
from robustlens.runtime.plugins import check_call, keywords_of

if TYPE_CHECKING:
    from robustlens.similarity.base import Measure
    from robustlens.similarity.metrics import (
        cca,
        cka,
        online_cka,
        procrustes,
        pwcca,
        same_class_share,
        svcca,
    )

__all__ = [
    "MEASURES",
    "cca",
    "cka",
    "online_cka",
    "procrustes",
    "pwcca",
    "same_class_share",
    "svcca",
]

BATCH_SIZE = 1024  # of CKA, as in Cianfarani et al. 2022
SVCCA_COMPONENTS = 20  # as in their code


@dataclass(frozen=True)
class MeasureKind(Component):
    """`code` is a function `(x, y)` of two arrays with a row per image, or a class of base.py."""

    features: str | None = "raw"  # or "pooled" over space; None needs only Gram matrices
    highest: float | None = 1.0  # the top of its range, if that is known
    decomposes_pairs: bool = True  # the cost: whether each pair of layers takes a decomposition

    def make(self, **settings: Any) -> "Measure":
        from robustlens.similarity.base import PairByPair

        code, completed = self.load(), self.completed(settings)
        if self.is_plugin:
            completed = keywords_of(completed)
            check_call(code, self.name, "" if isinstance(code, type) else "x y", completed)
        return (
            code(**completed) if isinstance(code, type) else PairByPair(partial(code, **completed))
        )


MEASURES = Registry(
    "metric",
    {
        "cka": MeasureKind("CKA", "robustlens.similarity.alignment:Cka", features=None),
        "cca": MeasureKind(
            "CCA",
            "robustlens.similarity.subspaces:Cca",
            features="pooled",
            decomposes_pairs=False,
            revision=2,
        ),
        "svcca": MeasureKind(
            "SVCCA",
            "robustlens.similarity.subspaces:Svcca",
            {"components": Setting(int, SVCCA_COMPONENTS), "variance": Setting(float)},
            decomposes_pairs=False,
            revision=2,
        ),
        "pwcca": MeasureKind(
            "PWCCA",
            "robustlens.similarity.subspaces:Pwcca",
            features="pooled",
            decomposes_pairs=False,
            revision=2,
        ),
        "procrustes": MeasureKind(
            "Procrustes (2 - d)", "robustlens.similarity.subspaces:Procrustes", highest=2.0
        ),
        "same-class": MeasureKind(
            "Same-class share", "robustlens.similarity.alignment:SameClassShare", features=None
        ),
    },
    plugin=lambda label, code: MeasureKind(label, code, highest=None),
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("robustlens.similarity.metrics"), name)
    raise AttributeError(f"module 'robustlens.similarity' has no attribute '{name}'")

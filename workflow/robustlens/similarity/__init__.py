"""Measures how similar two sets of activations are, given as arrays or tensors.

Each set has one row per sample. Nothing here imports torch. An undefined score is NaN, and comes
with a warning. The functions of `metrics.py` are loaded on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from robustlens.similarity.declarations import BATCH_SIZE, MEASURES, SVCCA_COMPONENTS
from robustlens.similarity.kind import MeasureKind

if TYPE_CHECKING:
    from robustlens.similarity.metrics import (
        cca,
        cka,
        measure,
        measures,
        online_cka,
        procrustes,
        pwcca,
        same_class_share,
        svcca,
    )

__all__ = [
    "BATCH_SIZE",
    "MEASURES",
    "SVCCA_COMPONENTS",
    "MeasureKind",
    "cca",
    "cka",
    "measure",
    "measures",
    "online_cka",
    "procrustes",
    "pwcca",
    "same_class_share",
    "svcca",
]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("robustlens.similarity.metrics"), name)
    raise AttributeError(f"module 'robustlens.similarity' has no attribute '{name}'")

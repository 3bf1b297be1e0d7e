"""Provides the attacks by name. Every attack takes float images (N, 3, H, W) in [0, 1].

Importing this package does not import torch, because `Attack` is loaded on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from robustlens.attacks.declarations import (
    ATTACKS,
    BALLS,
    CUSTOMARY_BUDGETS,
    CUSTOMARY_SHIFT,
    MOST_TARGETS,
    make,
)
from robustlens.attacks.kind import PIXELS, AttackKind, in_levels

if TYPE_CHECKING:
    from robustlens.attacks.base import Attack

__all__ = [
    "ATTACKS",
    "BALLS",
    "CUSTOMARY_BUDGETS",
    "CUSTOMARY_SHIFT",
    "MOST_TARGETS",
    "PIXELS",
    "Attack",
    "AttackKind",
    "in_levels",
    "make",
]


def __getattr__(name: str) -> Any:
    if name == "Attack":
        return import_module("robustlens.attacks.base").Attack
    raise AttributeError(f"module 'robustlens.attacks' has no attribute '{name}'")

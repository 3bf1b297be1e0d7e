"""Trains standard and robust networks. Importing this package does not import torch."""

from robustlens.training.components import training_components, users_code_in, with_current_code
from robustlens.training.declarations import LOSSES, OPTIMISERS, SCHEDULES, TRAINER, LossKind

__all__ = [
    "LOSSES",
    "OPTIMISERS",
    "SCHEDULES",
    "TRAINER",
    "LossKind",
    "training_components",
    "users_code_in",
    "with_current_code",
]

"""Measures accuracy under attack. Importing this package does not import torch."""

from robustlens.evaluation.options import (
    ALPHA,
    EFFORTS,
    OF_THE_SMOOTHED,
    PGD_STEPS,
    SAMPLES,
    SIGMA,
    TRANSFERRED,
    VERDICT_DRAWS,
    Effort,
    Smoothing,
    checked_shift,
    checked_threat,
)

__all__ = [
    "ALPHA",
    "EFFORTS",
    "OF_THE_SMOOTHED",
    "PGD_STEPS",
    "SAMPLES",
    "SIGMA",
    "TRANSFERRED",
    "VERDICT_DRAWS",
    "Effort",
    "Smoothing",
    "checked_shift",
    "checked_threat",
]

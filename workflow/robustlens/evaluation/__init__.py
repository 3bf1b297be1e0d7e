"""Measures accuracy under attack. Importing this package does not import torch."""

from robustlens.evaluation.options import (
    ALPHA,
    EFFORTS,
    PGD_STEPS,
    SAMPLES,
    SIGMA,
    SMOOTHING_CAVEAT,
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
    "PGD_STEPS",
    "SAMPLES",
    "SIGMA",
    "SMOOTHING_CAVEAT",
    "TRANSFERRED",
    "VERDICT_DRAWS",
    "Effort",
    "Smoothing",
    "checked_shift",
    "checked_threat",
]

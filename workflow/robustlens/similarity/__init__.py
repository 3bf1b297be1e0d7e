"""Similarity of two sets of activations: arrays or tensors with one row per sample.

Nothing here imports torch. An undefined score is NaN, and comes with a warning.
"""

from robustlens.similarity.metrics import (
    cca,
    cka,
    online_cka,
    procrustes,
    pwcca,
    same_class_share,
    svcca,
)

__all__ = ["cca", "cka", "online_cka", "procrustes", "pwcca", "same_class_share", "svcca"]

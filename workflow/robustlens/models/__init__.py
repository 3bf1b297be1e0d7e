"""Builds networks and loads their weights. Importing this package does not import torch."""

from robustlens.models.declarations import (
    ARCHITECTURES,
    FACTORY,
    HEADS,
    OWN,
    PROMPT,
    Family,
    beta_key,
    check_architecture,
    display_name,
    family_of,
)

__all__ = [
    "ARCHITECTURES",
    "FACTORY",
    "HEADS",
    "OWN",
    "PROMPT",
    "Family",
    "beta_key",
    "check_architecture",
    "display_name",
    "family_of",
]

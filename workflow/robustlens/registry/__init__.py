"""Declares components, finds them by name, and detects whether they differ from the release.

Each kind of component has one `Registry`, in the `declarations.py` of its own package: `ATTACKS`,
`LOSSES`, `SCHEDULES`, `OPTIMISERS`, `MEASURES`, `ARCHITECTURES` and `DATASETS`. No declaration
imports torch.
"""

from robustlens.registry.components import RELEASED, Component, changes
from robustlens.registry.registries import Registry

__all__ = ["RELEASED", "Component", "Registry", "changes"]

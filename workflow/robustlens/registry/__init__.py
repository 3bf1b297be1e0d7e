"""How components are declared, found by name and told from their released form.

Each kind of component has one `Registry`, in the `declarations.py` of its own package: `ATTACKS`,
`LOSSES`, `SCHEDULES`, `MEASURES`, `ARCHITECTURES` and `DATASETS`. No declaration imports torch.
"""

from robustlens.registry.components import RELEASED, Component, changes
from robustlens.registry.registries import Registry

__all__ = ["RELEASED", "Component", "Registry", "changes"]

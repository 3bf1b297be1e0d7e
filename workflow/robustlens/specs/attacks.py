"""Defines the spec of an attack, which holds its name and the settings that were given."""

import json
from dataclasses import dataclass, fields
from typing import Any

from robustlens.specs.encoding import Spec


@dataclass(frozen=True)
class Attack(Spec):
    """An `Attack` holds the arguments of `attacks.make`. None means the attack's own default."""

    name: str
    eps: float | None = None
    steps: int | None = None
    step_size: float | None = None
    variant: str | None = None
    queries: int | None = None
    c: float | None = None
    push: float | None = None
    beta: float | None = None
    mask_steps: int | None = None
    layer: str | None = None
    arguments: str = "{}"  # JSON, of the settings that have no field above

    @classmethod
    def of(cls, name: str, **settings: Any) -> "Attack":
        """Return the spec of an attack. Settings that have no field are stored in `arguments`."""
        # A plug-in's own `arguments` are a single setting, stored like any other without a field.
        named = {field.name for field in fields(cls)} - {"arguments"}
        others = {key: settings.pop(key) for key in sorted(settings.keys() - named)}
        return cls(name, **settings, arguments=json.dumps(others))

    @property
    def settings(self) -> dict[str, Any]:
        """Return the settings that were given, including those stored in `arguments`."""
        values = {field.name: getattr(self, field.name) for field in fields(self)[1:-1]}
        present = {key: value for key, value in values.items() if value is not None}
        return present | dict(json.loads(self.arguments))

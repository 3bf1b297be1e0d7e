"""The spec of an attack: its name and the settings that were given."""

import json
from dataclasses import dataclass, fields
from typing import Any

from robustlens.specs.encoding import Spec


@dataclass(frozen=True)
class Attack(Spec):
    """Arguments of `attacks.make`. None leaves one to the attack's default."""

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
        named = {one.name for one in fields(cls)} - {"arguments"}  # A plug-in's are one setting.
        others = {key: settings.pop(key) for key in sorted(settings.keys() - named)}
        return cls(name, **settings, arguments=json.dumps(others))

    @property
    def settings(self) -> dict[str, Any]:
        """Those that are given."""
        values = {one.name: getattr(self, one.name) for one in fields(self)[1:-1]}
        given = {key: value for key, value in values.items() if value is not None}
        return given | dict(json.loads(self.arguments))

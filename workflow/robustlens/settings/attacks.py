"""An attack as the config names it."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from robustlens.attacks import ATTACKS, PIXELS
from robustlens.registry.settings import Setting
from robustlens.settings.fields import (
    AS_LIST,
    PLUGIN,
    Accepts,
    Part,
    Schema,
    as_written,
    on_the_unit_scale,
)


class AttackChoice(Part):
    """It is written as the attack's name, or as `{name: ..., SETTING: ...}`."""

    name: str
    settings: dict[str, Any] = Field(default_factory=dict)


def _read_attack(given: Any) -> AttackChoice:
    if isinstance(given, AttackChoice):
        return given
    settings = dict(given) if isinstance(given, dict) else {"name": given}
    if "name" not in settings:
        raise ValueError("an attack needs a name")
    kind = ATTACKS.find(str(settings.pop("name")))
    as_written(settings.get("layer"))
    settings = kind.checked(settings)
    if kind.unit_with(settings) == PIXELS:
        on_the_unit_scale(settings.get("eps", 0))
    return AttackChoice(name=kind.name, settings=settings)


def _attack_schema(_: Schema) -> Schema:
    def form(name: str, settings: Mapping[str, Setting]) -> Schema:
        keys = {"name": {"const": name}} | {key: one.schema for key, one in settings.items()}
        return {"type": "object", "properties": keys, "required": ["name"]}

    plugin = form("", ATTACKS["module:name"].settings)
    plugin["properties"] |= {"name": PLUGIN, "arguments": {"type": "object"}}
    return {
        "anyOf": [
            *({"enum": list(ATTACKS)}, PLUGIN, plugin),
            *(form(name, ATTACKS[name].settings) for name in ATTACKS),
        ]
    }


Attack = Annotated[AttackChoice, Accepts(_read_attack, _attack_schema)]


Attacks = Annotated[tuple[Attack, ...], AS_LIST, Field(min_length=1)]


LINF = (AttackChoice(name="linf"),)

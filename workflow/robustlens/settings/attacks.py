"""An attack as the config names it."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from robustlens.attacks import ATTACKS, CUSTOMARY_BUDGETS, PIXELS
from robustlens.evaluation import EFFORTS
from robustlens.registry.settings import Setting
from robustlens.settings.fields import (
    AS_LIST,
    PLUGIN,
    Accepts,
    Part,
    Positive,
    Schema,
    as_written,
    on_the_unit_scale,
    one_of,
)

MOST_COLUMNS = 100


class AttackChoice(Part):
    """It is written as the attack's name, or as `{name: ..., SETTING: ...}`."""

    name: str
    settings: dict[str, Any] = Field(default_factory=dict)
    swept: tuple[str, ...] = ()  # the settings for which it was one of a list of values


class AuditChoice(Part):
    """An audit's worst case, in the place of an attack: `audit`, or `{name: audit, eps: ...}`."""

    name: Literal["audit"] = "audit"
    norm: Annotated[str, one_of("norm", CUSTOMARY_BUDGETS)] = "linf"
    eps: Positive | None = None
    effort: Annotated[str, one_of("effort", EFFORTS)] = "standard"
    swept: SkipJsonSchema[tuple[str, ...]] = ()

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_dump(exclude={"name", "swept"}, exclude_defaults=True)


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


def _read_columns(given: Any) -> tuple[AttackChoice | AuditChoice, ...]:
    """An attack with a list for any of its settings stands for one with each value."""
    columns: list[AttackChoice | AuditChoice] = []
    for entry in given if isinstance(given, list | tuple) else [given]:
        if isinstance(entry, AttackChoice | AuditChoice):
            columns.append(entry)
            continue
        keys = entry if isinstance(entry, dict) else {"name": entry}
        lists = {key: values for key, values in keys.items() if isinstance(values, list | tuple)}
        if not 0 < math.prod(map(len, lists.values())) <= MOST_COLUMNS:
            raise ValueError(f"an attack's lists must give from 1 to {MOST_COLUMNS} attacks")
        for values in product(*lists.values()):
            own = keys | dict(zip(lists, values, strict=True))
            is_audit = str(own.get("name")).lower() == "audit"
            choice = (
                AuditChoice.model_validate(own | {"name": "audit"})
                if is_audit
                else _read_attack(own)
            )
            columns.append(choice.model_copy(update={"swept": tuple(lists)}))
    return tuple(columns)


def _columns_schema(_: Schema) -> Schema:
    with_lists = {
        "type": "object",
        "required": ["name"],
        "not": {"additionalProperties": {"not": {"type": "array"}}},
    }
    audit = {"type": "object", "properties": {"name": {"const": "audit"}}, "required": ["name"]}
    column = {"anyOf": [_attack_schema({}), {"const": "audit"}, audit, with_lists]}
    return {"anyOf": [column, {"type": "array", "items": column}]}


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


Columns = Annotated[
    tuple[AttackChoice | AuditChoice, ...],
    Field(min_length=1),
    Accepts(_read_columns, _columns_schema),
]
LINF = (AttackChoice(name="linf"),)

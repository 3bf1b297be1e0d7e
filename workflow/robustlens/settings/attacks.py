"""Reads the attacks and audits that a config names, and describes them for the JSON schema."""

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
    on_the_unit_scale,
    one_of,
    refuse_float_name,
)

MOST_COLUMNS = 100  # the most attacks that the lists in one entry may expand to


class AttackChoice(Part):
    """Chooses an attack. Write the attack's name, or `{name: ..., SETTING: ...}`."""

    name: str
    settings: dict[str, Any] = Field(default_factory=dict)
    swept: tuple[str, ...] = ()  # the settings that the config gave as lists of values


class AuditChoice(Part):
    """Shows an audit's worst case in place of an attack.

    Write `audit`, or `{name: audit, eps: ...}`.
    """

    name: Literal["audit"] = "audit"
    norm: Annotated[str, one_of("norm", CUSTOMARY_BUDGETS)] = "linf"
    eps: Positive | None = None
    effort: Annotated[str, one_of("effort", EFFORTS)] = "standard"
    swept: SkipJsonSchema[tuple[str, ...]] = ()

    @property
    def settings(self) -> dict[str, Any]:
        """Return the audit's settings that are not at their defaults."""
        return self.model_dump(exclude={"name", "swept"}, exclude_defaults=True)


def _read_attack(entry: Any) -> AttackChoice:
    """Read one attack from its name or from a mapping, and check its settings."""
    if isinstance(entry, AttackChoice):
        return entry
    settings = dict(entry) if isinstance(entry, dict) else {"name": entry}
    if "name" not in settings:
        raise ValueError("an attack needs a name")
    kind = ATTACKS.find(str(settings.pop("name")))
    refuse_float_name(settings.get("layer"))
    settings = kind.checked(settings)
    if kind.unit_with(settings) == PIXELS:
        on_the_unit_scale(settings.get("eps", 0))
    return AttackChoice(name=kind.name, settings=settings)


def _read_columns(entries: Any) -> tuple[AttackChoice | AuditChoice, ...]:
    """Read a list of attacks and audits, each of which becomes a column of results.

    An entry with lists among its settings expands to a column for each combination of values.
    """
    columns: list[AttackChoice | AuditChoice] = []
    for entry in entries if isinstance(entries, list | tuple) else [entries]:
        if isinstance(entry, AttackChoice | AuditChoice):
            columns.append(entry)
            continue
        keys = entry if isinstance(entry, dict) else {"name": entry}
        lists = {key: values for key, values in keys.items() if isinstance(values, list | tuple)}
        if not 0 < math.prod(map(len, lists.values())) <= MOST_COLUMNS:
            raise ValueError(f"an attack's lists must give from 1 to {MOST_COLUMNS} attacks")
        for values in product(*lists.values()):
            combination = keys | dict(zip(lists, values, strict=True))
            is_audit = str(combination.get("name")).lower() == "audit"
            choice = (
                AuditChoice.model_validate(combination | {"name": "audit"})
                if is_audit
                else _read_attack(combination)
            )
            columns.append(choice.model_copy(update={"swept": tuple(lists)}))
    return tuple(columns)


def _columns_schema(_: Schema) -> Schema:
    """Return the JSON schema of a column, or of a list of columns."""
    with_lists = {  # a mapping in which at least one value is a list
        "type": "object",
        "required": ["name"],
        "not": {"additionalProperties": {"not": {"type": "array"}}},
    }
    audit = {"type": "object", "properties": {"name": {"const": "audit"}}, "required": ["name"]}
    column = {"anyOf": [_attack_schema({}), {"const": "audit"}, audit, with_lists]}
    return {"anyOf": [column, {"type": "array", "items": column}]}


def _attack_schema(_: Schema) -> Schema:
    """Return the JSON schema of an attack: a name, a plug-in, or either of these with settings."""

    def mapping_schema(name: str, settings: Mapping[str, Setting]) -> Schema:
        keys = {"name": {"const": name}} | {
            key: setting.schema for key, setting in settings.items()
        }
        return {"type": "object", "properties": keys, "required": ["name"]}

    plugin = mapping_schema("", ATTACKS["module:name"].settings)
    plugin["properties"] |= {"name": PLUGIN, "arguments": {"type": "object"}}
    return {
        "anyOf": [
            *({"enum": list(ATTACKS)}, PLUGIN, plugin),
            *(mapping_schema(name, ATTACKS[name].settings) for name in ATTACKS),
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

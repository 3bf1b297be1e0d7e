"""Writes the settings as a JSON schema, with which an editor completes and checks a config."""

import json
from collections.abc import Iterator
from typing import Any

import yaml
from pydantic import TypeAdapter

from robustlens.settings import Settings
from robustlens.settings.attacks import Attack
from robustlens.settings.fields import Schema
from robustlens.settings.loading import shipped_path

FILE_NAME = "config.schema.json"  # It lies beside the config, whose first line names it.
# YAML reads 8/255 and 1e-3 as text.
NUMBER_AS_TEXT = r"^[\d.]+([eE][-+]?\d+)?( */ *[\d.]+)?$"
# For each kind of figure with panels, the class of its panels.
PANELS = {
    "HeatmapsEntry": "HeatmapPanel",
    "CurvesEntry": "CurvesPanel",
    "AccuraciesEntry": "AttackedPanel",
    "ChannelsEntry": "ChannelsPanel",
}
# Pydantic does not translate a bound that follows a validator into JSON Schema's keyword.
BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}


def schema_text() -> str:
    """Return the config's JSON schema as text. The shipped configs' comments become its help."""
    schema: Schema = _adapted_to_yaml(Settings.model_json_schema())
    definitions = schema["$defs"]

    def describe(section: Schema, keys: Any, lines: list[str]) -> None:
        """Make a section's keys optional, and give each key its comment in the shipped YAML."""
        section.pop("required", None)
        section["type"] = ["object", "null"]  # Null is a section whose keys are all commented out.
        for key, value in keys.value:
            field = section["properties"][key.value]
            if comment := " ".join(_comments(key, lines)):
                field.setdefault("description", comment)
            if isinstance(value, yaml.MappingNode) and "$ref" in field:
                describe(definitions[field["$ref"].rpartition("/")[2]], value, lines)

    for name in ("scales/paper", "robustbench", "recipes"):
        text = shipped_path(name).read_text(encoding="utf-8")
        describe(schema, yaml.compose(text), text.splitlines())
    # A config may change a single key of a shipped model.
    definitions["RobustBenchEntry"].pop("required")
    # A figure with a single panel may leave out `panels`, and give that panel's keys itself.
    for figure, panel in PANELS.items():
        definitions[figure]["properties"] = (
            definitions[panel]["properties"] | definitions[figure]["properties"]
        )
        definitions[figure]["required"].remove("panels")
    for name in ("TableEntry", *PANELS.values()):
        if "models" in definitions[name]["properties"]:
            definitions[name]["oneOf"] = [{"required": [key]} for key in ("model", "models")]
    attack = _adapted_to_yaml(TypeAdapter(Attack).json_schema())["anyOf"]
    schema = _with_attack_references(schema, attack)
    schema["$defs"]["Attack"] = {"anyOf": attack}
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "robustlens"}
    return json.dumps(header | schema, indent=1, ensure_ascii=False) + "\n"


def _with_attack_references(part: Any, attack: list[Schema]) -> Any:
    """Replace each copy of the long schema of an attack by a reference to one definition."""
    if isinstance(part, list):
        return [_with_attack_references(item, attack) for item in part]
    if not isinstance(part, dict):
        return part
    alternatives = part.get("anyOf", [])
    if alternatives[: len(attack)] == attack:
        part = part | {"anyOf": [{"$ref": "#/$defs/Attack"}, *alternatives[len(attack) :]]}
    return {key: _with_attack_references(value, attack) for key, value in part.items()}


def _adapted_to_yaml(part: Any) -> Any:
    """Adapt pydantic's schema to configs as users write them.

    Unknown keys are refused, a number may be text such as 8/255, and pydantic's titles are dropped.
    """
    if isinstance(part, list):
        return list(map(_adapted_to_yaml, part))
    if not isinstance(part, dict):
        return part
    adapted = {
        key: _adapted_to_yaml(value)
        for key, value in part.items()
        if not (key == "title" and isinstance(value, str))
    }
    if "properties" in adapted:
        adapted["additionalProperties"] = False
    if adapted.get("type") in ("number", "integer") and "enum" not in adapted:
        adapted |= {"type": [adapted["type"], "string"], "pattern": NUMBER_AS_TEXT}
    return {BOUNDS.get(key, key): value for key, value in adapted.items()}


def _comments(key: yaml.Node, lines: list[str]) -> Iterator[str]:
    """Yield the comment lines just above a key, and the comment that ends its line."""
    start = end = key.start_mark.line
    # A key that does not start its line lies within braces, and has no comment of its own.
    if not lines[start][: key.start_mark.column].strip():
        while start and lines[start - 1].lstrip().startswith("#"):
            start -= 1
        yield from filter(None, (line.partition("# ")[2] for line in lines[start : end + 1]))

"""The settings as a JSON schema, by which an editor completes and checks a config."""

import json
from collections.abc import Iterator
from typing import Any

import yaml
from pydantic import TypeAdapter

from robustlens.settings import Settings
from robustlens.settings.attacks import Attack
from robustlens.settings.fields import Schema
from robustlens.settings.loading import shipped_path

FILE_NAME = "config.schema.json"  # beside the config, whose first line names it
# YAML reads 8/255 and 1e-3 as text.
NUMBER_AS_TEXT = r"^[\d.]+([eE][-+]?\d+)?( */ *[\d.]+)?$"
PANELS = {
    "HeatmapsEntry": "HeatmapPanel",
    "CurvesEntry": "CurvesPanel",
    "AccuraciesEntry": "AttackedPanel",
    "ChannelsEntry": "ChannelsPanel",
}
# Pydantic leaves its own names on bounds that follow a validator.
BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}


def schema_text() -> str:
    schema: Schema = _as_written(Settings.model_json_schema())
    definitions = schema["$defs"]

    def describe(section: Schema, keys: Any, lines: list[str]) -> None:
        """What the shipped scale gives a value may be left out, and has its comment as help."""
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
    definitions["RobustBenchEntry"].pop(
        "required"
    )  # A config may change one key of a shipped model.
    for figure, panel in PANELS.items():  # A lone panel's keys may be its figure's own.
        definitions[figure]["properties"] = (
            definitions[panel]["properties"] | definitions[figure]["properties"]
        )
        definitions[figure]["required"].remove("panels")
    for name in ("TableEntry", *PANELS.values()):
        if "models" in definitions[name]["properties"]:
            definitions[name]["oneOf"] = [{"required": [key]} for key in ("model", "models")]
    attack = _as_written(TypeAdapter(Attack).json_schema())["anyOf"]
    schema = _referring(schema, attack)
    schema["$defs"]["Attack"] = {"anyOf": attack}
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "robustlens"}
    return json.dumps(header | schema, indent=1, ensure_ascii=False) + "\n"


def _referring(part: Any, attack: list[Schema]) -> Any:
    """Replace each copy of the forms that an attack may take by a reference to them."""
    if isinstance(part, list):
        return [_referring(item, attack) for item in part]
    if not isinstance(part, dict):
        return part
    forms = part.get("anyOf", [])
    if forms[: len(attack)] == attack:
        part = part | {"anyOf": [{"$ref": "#/$defs/Attack"}, *forms[len(attack) :]]}
    return {key: _referring(value, attack) for key, value in part.items()}


def _as_written(part: Any) -> Any:
    """Unknown keys are refused, a number may be a fraction, and pydantic's titles are dropped."""
    if isinstance(part, list):
        return list(map(_as_written, part))
    if not isinstance(part, dict):
        return part
    kept = {
        key: _as_written(value)
        for key, value in part.items()
        if not (key == "title" and isinstance(value, str))
    }
    if "properties" in kept:
        kept["additionalProperties"] = False
    if kept.get("type") in ("number", "integer") and "enum" not in kept:
        kept |= {"type": [kept["type"], "string"], "pattern": NUMBER_AS_TEXT}
    return {BOUNDS.get(key, key): value for key, value in kept.items()}


def _comments(key: yaml.Node, lines: list[str]) -> Iterator[str]:
    """The comment lines just above a key, and the comment that ends its line."""
    start = end = key.start_mark.line
    if not lines[start][: key.start_mark.column].strip():  # Otherwise it lies within braces.
        while start and lines[start - 1].lstrip().startswith("#"):
            start -= 1
        yield from filter(None, (line.partition("# ")[2] for line in lines[start : end + 1]))

"""From the shipped scales and a user's overrides to checked settings."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, reduce
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from robustlens.errors import RobustlensError, known_name, respell
from robustlens.settings import Scale, Settings
from robustlens.specs.arguments import to_text
from robustlens.specs.credentials import check_no_secret
from robustlens.specs.reading import read_file, read_yaml

SCALES: tuple[str, ...] = get_args(Scale)
USER_CONFIG = Path("config", "config.yaml")

Layer = Mapping[str, Any]
Part = TypeVar("Part", bound=BaseModel)


def snakefile() -> Path:
    """The checkout's, or else the copy inside an installed wheel. `config/` lies beside it."""
    package = Path(__file__).resolve().parents[1]
    checkout = package.parents[1]
    return (checkout if (checkout / "Snakefile").exists() else package / "bundle") / "Snakefile"


def user_config() -> Path:
    """The working directory's, or else the shipped one."""
    return USER_CONFIG if USER_CONFIG.exists() else snakefile().parent / USER_CONFIG


def read_layers(files: Iterable[Path], pairs: Iterable[str]) -> list[Layer]:
    """The folder's own config, and then the values of Snakemake's --configfile and --config."""
    layers: list[Layer] = [read_file(path) for path in (user_config(), *files)]
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or not re.fullmatch(r"[\w-]+", key):
            raise RobustlensError(
                f"Cannot read --config {key}. Write key=value, with nested keys in braces, as in "
                '"threats={snow: {eps: 1}}". Put targets before --config.'
            )
        text = text.strip("'\"")
        is_text = key == "data_dir" and text not in ("", "null")  # A path may hold any character.
        layers.append({key: text if is_text else read_yaml(text, f"--config {key}")})
    return layers


def load_settings(*overrides: Layer) -> Settings:
    """Each of `overrides` is a nested mapping, such as Snakemake's `config`. The last one wins."""
    overrides = tuple(map(with_values, overrides))
    scale = known_name("scale", str(reduce(_merged, overrides, {"scale": "demo"})["scale"]), SCALES)
    defaults = [
        shipped(name) for name in ("robustbench", "recipes", "scales/paper", f"scales/{scale}")
    ]
    unset: dict[str, Any] = {"scale": None, "data_dir": None}
    try:
        values = reduce(_merged, [*defaults, *overrides, {"scale": scale}], unset)
        return Settings.model_validate(values)
    except ValidationError as error:
        raise RobustlensError(_describe(error)) from None


def checked(section: type[Part], values: Mapping[str, Any], origin: str) -> Part:
    """A part of the settings that a call of the library was given."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        raise RobustlensError(_describe(error, origin)) from None


def as_given(*overrides: Layer) -> dict[str, Any]:
    """One layer with their effect on results, as plain JSON values."""
    layers = map(with_values, overrides)
    merged = reduce(_merged, layers, dict.fromkeys(Settings.model_fields) | {"scale": "demo"})
    kept = {key: one for key, one in merged.items() if one and key not in ("cluster", "limits")}
    written = _with_arguments(kept, to_text)
    return dict(json.loads(json.dumps(written, default=str)))


def _with_arguments(part: Any, change: Callable[[Any], Any]) -> Any:
    """A copy in which all `arguments`, be they values or their text, are changed."""
    if isinstance(part, list):
        return [_with_arguments(one, change) for one in part]
    if not isinstance(part, Mapping):
        return part
    return {
        key: change(read_yaml(one, "`arguments`", True) if isinstance(one, str) else one)
        if key == "arguments" and one is not None
        else _with_arguments(one, change)
        for key, one in part.items()
    }


def with_values(layer: Layer) -> dict[str, Any]:
    """Read `arguments` that a record holds as text, and refuse any with a credential."""
    return dict(_with_arguments(layer, check_no_secret))


def shipped_path(name: str) -> Path:
    return snakefile().parent / "config" / f"{name}.yaml"


@cache
def shipped(name: str) -> Layer:
    return yaml.safe_load(shipped_path(name).read_bytes()) or {}


def _merged(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    spellings: dict[str, Any] = {}
    for typed, given in overlay.items():
        key = respell(str(typed), base)
        if spellings.setdefault(key, typed) != typed:
            raise RobustlensError(
                f"The config has both '{spellings[key]}' and '{typed}'. Join the two."
            )
        value = None if given == "null" else given  # Snakemake leaves nested values as text.
        if not isinstance(merged.get(key), Mapping):
            merged[key] = value
        elif key == "arguments" and isinstance(value, Mapping):  # Their keys are not ours.
            merged[key] = merged[key] | dict(value)
        elif value is not None:  # None is a section whose keys are all commented out
            merged[key] = _merged(merged[key], value) if isinstance(value, Mapping) else value
    return merged


def _describe(error: ValidationError, origin: str = "the config") -> str:
    fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"]))
    given = "" if isinstance(fault["input"], Mapping) else f" = {fault['input']!r}"
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "model_type":
        message = "this is a section, so give it keys as in config/scales/paper.yaml"
    return f"In {origin}{f', {place}' if place else ''}{given}: {message}"

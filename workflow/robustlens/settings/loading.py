"""Merges the shipped scales with a user's overrides, and checks the resulting settings."""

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

Layer = Mapping[str, Any]  # one source of settings, such as a file. Later layers override it.
Part = TypeVar("Part", bound=BaseModel)


def snakefile() -> Path:
    """Return the path of the workflow's Snakefile, beside which `config/` lies.

    This is the checkout's Snakefile, or else the copy inside the installed wheel.
    """
    package = Path(__file__).resolve().parents[1]
    checkout = package.parents[1]
    return (checkout if (checkout / "Snakefile").exists() else package / "bundle") / "Snakefile"


def user_config() -> Path:
    """Return the path of the working directory's config, or else that of the shipped config."""
    return USER_CONFIG if USER_CONFIG.exists() else snakefile().parent / USER_CONFIG


def read_layers(files: Iterable[Path], pairs: Iterable[str]) -> list[Layer]:
    """Read the folder's own config, then each --configfile, then each pair given to --config."""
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
    """Return the checked settings: the defaults of the chosen scale, changed by `overrides`.

    Each override is a nested mapping, such as Snakemake's `config`. The last override wins.
    """
    overrides = tuple(map(with_parsed_arguments, overrides))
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
    """Validate the values that a library call was given for one section of the settings.

    An error message names `origin` as the place of the fault.
    """
    try:
        return section.model_validate(values)
    except ValidationError as error:
        raise RobustlensError(_describe(error, origin)) from None


def merged_overrides(*overrides: Layer) -> dict[str, Any]:
    """Merge the overrides into one layer of plain JSON values, which a result can record.

    `cluster` and `limits` are left out, since they have no effect on results.
    """
    layers = map(with_parsed_arguments, overrides)
    merged = reduce(_merged, layers, dict.fromkeys(Settings.model_fields) | {"scale": "demo"})
    relevant = {
        key: value for key, value in merged.items() if value and key not in ("cluster", "limits")
    }
    written = _with_arguments(relevant, to_text)
    return dict(json.loads(json.dumps(written, default=str)))


def _with_arguments(part: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy in which `change` is applied to the value of every `arguments` key.

    Arguments that are held as text are parsed first.
    """
    if isinstance(part, list):
        return [_with_arguments(item, change) for item in part]
    if not isinstance(part, Mapping):
        return part
    return {
        key: change(read_yaml(value, "`arguments`", True) if isinstance(value, str) else value)
        if key == "arguments" and value is not None
        else _with_arguments(value, change)
        for key, value in part.items()
    }


def with_parsed_arguments(layer: Layer) -> dict[str, Any]:
    """Parse the `arguments` that a record holds as text, and refuse any that hold a credential."""
    return dict(_with_arguments(layer, check_no_secret))


def shipped_path(name: str) -> Path:
    """Return the path of a config file that ships with the package, such as "scales/paper"."""
    return snakefile().parent / "config" / f"{name}.yaml"


@cache
def shipped(name: str) -> Layer:
    """Return the contents of a config file that ships with the package."""
    return yaml.safe_load(shipped_path(name).read_bytes()) or {}


def _merged(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `overlay` into `base` recursively. Keys match regardless of case and separators."""
    merged = dict(base)
    spellings: dict[str, Any] = {}
    for typed_key, raw_value in overlay.items():
        key = respell(str(typed_key), base)
        if spellings.setdefault(key, typed_key) != typed_key:
            raise RobustlensError(
                f"The config has both '{spellings[key]}' and '{typed_key}'. Join the two."
            )
        # Snakemake leaves nested values as text.
        value = None if raw_value == "null" else raw_value
        if not isinstance(merged.get(key), Mapping):
            merged[key] = value
        elif key == "arguments" and isinstance(value, Mapping):
            # These keys may belong to a user's code, so they are never respelt.
            merged[key] = merged[key] | dict(value)
        elif value is not None:  # None is a section whose keys are all commented out.
            merged[key] = _merged(merged[key], value) if isinstance(value, Mapping) else value
    return merged


def _describe(error: ValidationError, origin: str = "the config") -> str:
    """Return a message for the first fault that pydantic found, with its key and value."""
    fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"]))
    shown_value = "" if isinstance(fault["input"], Mapping) else f" = {fault['input']!r}"
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "model_type":
        message = "this is a section, so give it keys as in config/scales/paper.yaml"
    return f"In {origin}{f', {place}' if place else ''}{shown_value}: {message}"

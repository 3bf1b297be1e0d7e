"""From the shipped scales and a user's overrides to checked settings."""

import json
from collections.abc import Mapping
from functools import cache, reduce
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError

from robustlens.errors import RobustlensError, known_name, respell
from robustlens.settings import Scale, Settings

SCALES: tuple[str, ...] = get_args(Scale)
USER_CONFIG = Path("config", "config.yaml")

Layer = Mapping[str, Any]


def snakefile() -> Path:
    """The checkout's, or else the copy inside an installed wheel. `config/` lies beside it."""
    package = Path(__file__).resolve().parents[1]
    checkout = package.parents[1]
    return (checkout if (checkout / "Snakefile").exists() else package / "bundle") / "Snakefile"


def user_config() -> Path:
    """The working directory's, or else the shipped one."""
    return USER_CONFIG if USER_CONFIG.exists() else snakefile().parent / USER_CONFIG


def load_settings(*overrides: Layer) -> Settings:
    """Each of `overrides` is a nested mapping, such as Snakemake's `config`. The last one wins."""
    scale = known_name("scale", str(reduce(_merged, overrides, {"scale": "demo"})["scale"]), SCALES)
    defaults = [shipped(name) for name in ("robustbench", "scales/paper", f"scales/{scale}")]
    unset: dict[str, Any] = {"scale": None, "data_dir": None}
    try:
        values = reduce(_merged, [*defaults, *overrides, {"scale": scale}], unset)
        return Settings.model_validate(values)
    except ValidationError as error:
        raise RobustlensError(_describe(error)) from None


def as_given(*overrides: Layer) -> dict[str, Any]:
    """One layer with their effect on results, as plain JSON values."""
    merged = reduce(_merged, overrides, dict.fromkeys(Settings.model_fields) | {"scale": "demo"})
    kept = {key: one for key, one in merged.items() if one and key not in ("cluster", "limits")}
    return dict(json.loads(json.dumps(kept, default=str)))


def shipped_path(name: str) -> Path:
    return snakefile().parent / "config" / f"{name}.yaml"


@cache
def shipped(name: str) -> Layer:
    return yaml.safe_load(shipped_path(name).read_bytes()) or {}


def _merged(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for typed, given in overlay.items():
        key = respell(str(typed), base)
        value = None if given == "null" else given  # --config leaves nested values as text
        if not isinstance(merged.get(key), Mapping):
            merged[key] = value
        elif value is not None:  # None is a section whose keys are all commented out
            merged[key] = _merged(merged[key], value) if isinstance(value, Mapping) else value
    return merged


def _describe(error: ValidationError) -> str:
    fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"]))
    given = "" if isinstance(fault["input"], Mapping) else f" = {fault['input']!r}"
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "model_type":
        message = "this is a section, so give it keys as in config/scales/paper.yaml"
    return f"In the config{f', {place}' if place else ''}{given}: {message}"

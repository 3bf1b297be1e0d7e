"""From the shipped scales and a user's overrides to checked settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError

from robustlens.errors import RobustlensError, unknown_name
from robustlens.settings import Scale, Settings


def shipped_config() -> Path:
    """The checkout's config folder, or else the copy inside an installed wheel."""
    package = Path(__file__).resolve().parent
    checkout = package.parents[1]
    return (checkout if (checkout / "Snakefile").exists() else package / "bundle") / "config"


def load_settings(overrides: Mapping[str, Any] | None = None) -> Settings:
    """`overrides` is a nested mapping, such as Snakemake's `config`."""
    scale = str((overrides or {}).get("scale", "demo"))
    if scale not in get_args(Scale):
        raise unknown_name("scale", scale, get_args(Scale))
    values: dict[str, Any] = {"scale": scale}
    for name in ("robustbench", "scales/paper", f"scales/{scale}"):
        values = _merged(values, yaml.safe_load((shipped_config() / f"{name}.yaml").read_bytes()))
    try:
        return Settings.model_validate(_merged(values, overrides or {}))
    except ValidationError as error:
        raise RobustlensError(_describe(error)) from None


def _merged(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, given in overlay.items():
        value = None if given == "null" else given  # --config leaves nested values as text
        if not isinstance(base.get(key), Mapping):
            merged[key] = value
        elif value is not None:  # None is a section whose keys are all commented out
            merged[key] = _merged(base[key], value) if isinstance(value, Mapping) else value
    return merged


def _describe(error: ValidationError) -> str:
    fault = error.errors()[0]
    place = ".".join(map(str, fault["loc"]))
    given = "" if isinstance(fault["input"], Mapping) else f" = {fault['input']!r}"
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "model_type":
        message = "this is a section, so give it keys as in config/scales/paper.yaml"
    return f"In the config{f', {place}' if place else ''}{given}: {message}"

"""Writes a factory's or a plug-in's arguments as a line of text that keeps types and order."""

import json
import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.specs.reading import read_yaml


def to_text(value: Any) -> str:
    """Return the value as text, which is JSON except that a key need not be a string.

    Infinity and NaN are spelt as in YAML.
    """
    if isinstance(value, Mapping):
        return (
            "{" + ", ".join(f"{to_text(key)}: {to_text(item)}" for key, item in value.items()) + "}"
        )
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(to_text, value))}]"
    if isinstance(value, str | bool | None):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real):
        return (
            repr(float(value))
            if math.isfinite(value)
            else f"{value}".replace("inf", ".inf").replace("nan", ".nan")
        )
    raise RobustlensError("`arguments` may hold only numbers, text, lists and mappings.")


def from_text(text: str) -> dict[str, Any]:
    """Return the arguments that `to_text` wrote."""
    if not isinstance(arguments := read_yaml(text, "`arguments`", typed=True), dict):
        raise RobustlensError("`arguments` must be names and their values, as in {num_classes: 2}.")
    return arguments

"""A factory's or a plug-in's arguments as a line of text that keeps their types and order."""

import json
import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.specs.reading import read_yaml


def to_text(value: Any) -> str:
    """As JSON, except that a key need not be text."""
    if isinstance(value, Mapping):
        return (
            "{" + ", ".join(f"{to_text(key)}: {to_text(one)}" for key, one in value.items()) + "}"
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
    if not isinstance(found := read_yaml(text, "`arguments`", typed=True), dict):
        raise RobustlensError("`arguments` must be names and their values, as in {num_classes: 2}.")
    return found

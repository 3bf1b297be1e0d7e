"""Calling a user's own loss, attack or measure."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.specs.arguments import from_text
from robustlens.specs.credentials import revealed


def keywords_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are given, and the `arguments` among them one by one."""
    given = {key: value for key, value in settings.items() if value is not None}
    return dict(revealed(from_text(given.pop("arguments", "{}")))) | given


def takes(code: Callable[..., Any], parameter: str) -> bool:
    return parameter in inspect.signature(code).parameters


def check_call(
    code: Callable[..., Any], name: str, first: str, keywords: Mapping[str, Any]
) -> None:
    """`first` lists the parameters that it gets by position."""
    try:
        inspect.signature(code).bind(*first.split(), **keywords)
    except TypeError as error:
        given = ", ".join([*first.split(), *(f"{key}=..." for key in keywords)])
        raise RobustlensError(
            f"{name} cannot be called with ({given}): {error}. Change it, or its `arguments`."
        ) from None

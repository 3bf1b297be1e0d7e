"""Prepares and checks calls to a user's own loss, attack or measure."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.specs.arguments import from_text
from robustlens.specs.credentials import revealed


def keywords_of(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that are not None as keywords, with `arguments` unpacked among them."""
    keywords = {key: value for key, value in settings.items() if value is not None}
    return dict(revealed(from_text(keywords.pop("arguments", "{}")))) | keywords


def takes(code: Callable[..., Any], parameter: str) -> bool:
    """Return whether `code` has a parameter with this name."""
    return parameter in inspect.signature(code).parameters


def check_call(
    code: Callable[..., Any], name: str, first: str, keywords: Mapping[str, Any]
) -> None:
    """Refuse `code` unless its signature accepts the positional arguments and the `keywords`.

    `first` holds the names of the positional arguments, separated by spaces.
    """
    try:
        inspect.signature(code).bind(*first.split(), **keywords)
    except TypeError as error:
        call_text = ", ".join([*first.split(), *(f"{key}=..." for key in keywords)])
        raise RobustlensError(
            f"{name} cannot be called with ({call_text}): {error}. Change it, or its `arguments`."
        ) from None

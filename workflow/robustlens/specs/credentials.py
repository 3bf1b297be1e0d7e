"""Credentials among a factory's arguments, which reach the factory and no record, report or log.

Each is replaced by the name of an environment variable, through which the jobs then get it.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from robustlens.errors import RobustlensError

PREFIX = "ROBUSTLENS_SECRET_"
PLACEHOLDER = re.compile(rf"\$\{{({PREFIX}\w+)\}}")
# `cls_token` and `key` are no credentials, and a change to them must still be noticed.
SECRET_KEY = re.compile(
    r"(^|_)(secrets?|password|passwd|passphrase|pwd|credentials?|auth|authorization|cookie"
    r"|(api|access|secret|private|license|wandb)_?key(_id)?"
    r"|(access|api|auth|bearer|github|hf|hub|huggingface|refresh|session|sas)_?token)$|^token$"
)
POOLINGS = ("cls", "class", "mean", "patch", "first", "last")  # what `token` may also be
SECRET_TEXT = re.compile(
    r"\b(hf_\w{12,}|gh[pousr]_\w{20,}|github_pat_\w+|glpat-[\w-]+|sk-[\w-]{20,}|AKIA[A-Z0-9]{16})"
    r"|(?<=://)([^/@\s]+)(?=@)"
    r"|(?i:[?&][\w-]*(?:token|key|sig|signature|secret|password|credential)=)([^&\s]+)"
)


def withheld(arguments: Any, owner: str) -> Any:
    """With placeholders. This process, and any that it starts, can reveal them."""

    def keep(secret: str, place: str) -> str:
        name = PREFIX + re.sub(r"[^A-Z0-9]", "_", place.upper())
        os.environ[name] = secret
        return f"${{{name}}}"

    return _replaced(arguments, owner, keep)


def revealed(arguments: Any) -> Any:
    def secret(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise RobustlensError(f"A credential was left out of the record. Set {found[1]} to it.")
        return os.environ[found[1]]

    if isinstance(arguments, Mapping):
        return {key: revealed(one) for key, one in arguments.items()}
    if isinstance(arguments, list):
        return list(map(revealed, arguments))
    return PLACEHOLDER.sub(secret, arguments) if isinstance(arguments, str) else arguments


def secrets_in(arguments: Any) -> list[str]:
    found: list[str] = []

    def note(secret: str, _place: str) -> str:
        found.append(secret)
        return ""

    _replaced(arguments, "", note)
    return found


def known_secrets() -> list[str]:
    return [value for name, value in os.environ.items() if name.startswith(PREFIX)]


def scrubbed(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _replaced(
    value: Any, place: str, replace: Callable[[str, str], str], is_secret: bool = False
) -> Any:
    if isinstance(value, Mapping):
        return {
            key: _replaced(one, f"{place}_{key}", replace, is_secret or _names_a_secret(key, one))
            for key, one in value.items()
        }
    if isinstance(value, list | tuple):
        return [_replaced(one, f"{place}_{n}", replace, is_secret) for n, one in enumerate(value)]
    if is_secret and type(value) is int and value > 999:  # A password may be all digits.
        return replace(str(value), place)
    if not isinstance(value, str) or not value or PLACEHOLDER.search(value):
        return value
    if is_secret:
        return replace(value, place)

    def within(found: re.Match[str]) -> str:
        group = found.lastindex or 0
        before = value[found.start() : found.start(group)]
        return before + replace(
            found[group], f"{place}_{len(SECRET_TEXT.findall(value[: found.end()]))}"
        )

    return SECRET_TEXT.sub(within, value)


def _names_a_secret(key: Any, value: Any) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", str(key)).lower()
    return bool(SECRET_KEY.search(words)) and value not in POOLINGS

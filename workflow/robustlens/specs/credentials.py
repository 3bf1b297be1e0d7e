"""Keeps credentials out of records and logs.

`arguments` may refer to an environment variable as ${NAME}, and a credential must be given in that
way. Only the reference is ever recorded. The job that needs the value reads it from its
environment.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from robustlens.errors import RobustlensError

REFERENCE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
# The names of arguments that hold credentials. Names such as `cls_token` and `key` must not match,
# since they are ordinary settings whose change makes a result stale.
SECRET_KEY = re.compile(
    r"(^|_)(secrets?|password|passwd|passphrase|pwd|credentials?|auth|authorization|cookie"
    r"|(api|access|secret|private|license|wandb)_?key(_id)?"
    r"|(access|api|auth|bearer|github|hf|hub|huggingface|refresh|session|sas)_?token)$|^token$"
)
# With one of these values, an argument such as `token` chooses a pooling and is no credential.
POOLINGS = ("cls", "class", "mean", "patch", "first", "last")
# Text that looks like a credential under any name: a known token format, or a secret in a URL.
SECRET_TEXT = re.compile(
    r"\b(hf_\w{12,}|gh[pousr]_\w{20,}|github_pat_\w+|glpat-[\w-]+|sk-[\w-]{20,}|AKIA[A-Z0-9]{16})"
    r"|(?<=://)([^/@\s]+)(?=@)"
    r"|(?i:[?&][\w-]*(?:token|key|sig|signature|secret|password|credential)=)([^&\s]+)"
)

_revealed_secrets: set[str] = set()


def check_no_secret(arguments: Any) -> Any:
    """Return the arguments, and refuse any credential that is written out in place of ${NAME}."""
    for key, _ in (pair for pair in _secrets(arguments) if not REFERENCE.search(pair[1])):
        raise RobustlensError(
            f"The argument `{key}` holds a credential, which records and logs would keep. Put it "
            "in an environment variable, and write '${NAME}' in its place."
        )
    return arguments


def revealed(arguments: Any) -> Any:
    """Return the arguments with each reference replaced by its variable's value."""
    values = _substituted(arguments, lambda name: True)
    names = _secret_variables(arguments)
    _revealed_secrets.update(filter(None, map(os.environ.get, names)))
    return values


def revealed_except_credentials(arguments: Any) -> Any:
    """Return the arguments with each reference replaced, except for references to credentials.

    Renewing a credential changes no result, and its variable need not be set until a job uses it.
    """
    secrets = _secret_variables(arguments)
    return _substituted(arguments, lambda name: name not in secrets)


def scrubbed(text: str, arguments: Any = None) -> str:
    """Return the text with every known credential replaced by ***, since code may print them.

    The known credentials are those among `arguments`, and those that `revealed` has read.
    """
    secrets = _revealed_secrets | {secret for _, secret in _secrets(arguments)}
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _secret_variables(arguments: Any) -> set[str]:
    """Return the names of the environment variables in the arguments that hold credentials.

    A variable counts if the argument's name, the variable's name or its value suggests a
    credential.
    """
    under_secret_keys = REFERENCE.findall(" ".join(secret for _, secret in _secrets(arguments)))
    values = {name: os.environ.get(name, name) for name in REFERENCE.findall(repr(arguments))}
    return {*under_secret_keys, *(name for name, _ in _secrets(values))}


def _substituted(value: Any, is_wanted: Callable[[str], bool]) -> Any:
    """Replace each reference to a variable whose name `is_wanted` by that variable's value."""

    def value_of(reference: re.Match[str]) -> str:
        if is_wanted(name := reference[1]) and name not in os.environ:
            raise RobustlensError(f"`arguments` refer to the environment variable {name}. Set it.")
        return os.environ[name] if is_wanted(name) else reference[0]

    if isinstance(value, Mapping):
        return {key: _substituted(part, is_wanted) for key, part in value.items()}
    if isinstance(value, list):
        return [_substituted(part, is_wanted) for part in value]
    return REFERENCE.sub(value_of, value) if isinstance(value, str) else value


def _secrets(value: Any, key: str = "", is_secret: bool = False) -> Iterator[tuple[str, str]]:
    """Yield each credential, with the key that it stands under."""
    if isinstance(value, Mapping):
        for name, part in value.items():
            words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", str(name)).lower()
            is_pooling = isinstance(part, str) and part in POOLINGS
            is_named = bool(SECRET_KEY.search(words)) and not is_pooling
            yield from _secrets(part, str(name), is_secret or is_named)
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _secrets(part, key, is_secret)
    elif is_secret and value and (isinstance(value, str) or (type(value) is int and value > 999)):
        yield key, str(value)  # A password may be all digits.
    elif isinstance(value, str):
        yield from ((key, match[match.lastindex or 0]) for match in SECRET_TEXT.finditer(value))

"""Declares a component, and says whether its code is that of the release."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.identity.code import UsersCode
from robustlens.identity.definitions import definition_hash, object_hash
from robustlens.identity.sources import importing_from_here
from robustlens.registry.settings import Setting
from robustlens.specs.arguments import to_text
from robustlens.specs.encoding import short_hash

RELEASED = Path(__file__).with_name("released.json")  # `make release-record` writes it


@dataclass(frozen=True)
class Component:
    """`label` is printed on figures. `code` is "module:name", or the class or function itself.

    Raise `revision` when a release changes the component's numbers.
    """

    label: str
    code: str | Callable[..., Any]
    settings: Mapping[str, Setting] = field(default_factory=dict)
    revision: int = field(default=1, kw_only=True)
    # The registry fills in these two.
    kind: str = field(default="", kw_only=True)
    name: str = field(default="", kw_only=True)

    @property
    def is_plugin(self) -> bool:
        """A user's own, named "module:name". Whatever it takes beside `settings` is `arguments`."""
        return ":" in self.name

    def as_used(self, settings: Mapping[str, Any]) -> list[UsersCode]:
        """The plug-in with its `arguments`, or nothing for a component of our own."""
        is_named = self.is_plugin and isinstance(self.code, str)
        return [UsersCode(self.name, settings.get("arguments") or "{}")] if is_named else []

    def load(self) -> Any:
        if not isinstance(self.code, str):
            return self.code
        try:
            with importing_from_here():
                return resolve_name(self.code)
        except Exception as error:
            if not self.is_plugin:
                raise
            raise RobustlensError(
                f"Loading the {self.key} failed with {type(error).__name__}: {error}. Check its "
                "name. Its module must be installed, or lie in the working directory."
            ) from error

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The given settings, each in its declared type. None stands for one that is left out."""
        present = {key: value for key, value in given.items() if value is not None}
        if self.is_plugin and isinstance(arguments := present.get("arguments"), Mapping):
            present["arguments"] = to_text(arguments)
        if unknown := sorted(present.keys() - self.settings.keys()):
            raise RobustlensError(
                f"The {self.name} {self.kind} has no setting '{unknown[0]}'. It has: "
                f"{', '.join(self.settings) or 'none'}."
            )
        return {
            key: setting.read(key, present[key], self.label)
            for key, setting in self.settings.items()
            if key in present
        }

    def from_arguments(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that a user's `arguments` stand for. A declared component checks each."""
        return self.checked({"arguments": arguments or None} if self.is_plugin else arguments)

    def completed(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every setting, as given or else at its default."""
        present = self.checked(given)
        defaults = {
            key: None if present.keys() & set(setting.follows) else setting.default
            for key, setting in self.settings.items()
        }
        return defaults | present

    @property
    def definitions(self) -> tuple[str, ...]:
        """Where its code starts, each as "module:name"."""
        code = self.code
        return (code if isinstance(code, str) else f"{code.__module__}:{code.__qualname__}",)

    @property
    def key(self) -> str:
        return f"{self.kind} {self.name}"

    @cached_property
    def code_hash(self) -> str:
        if self.is_plugin and not isinstance(self.code, str):
            return object_hash(self.code)
        defaults = [(key, one.default, one.follows) for key, one in sorted(self.settings.items())]
        return short_hash(f"{definition_hash(self.definitions)}{defaults}".encode())

    @property
    def is_released(self) -> bool:
        return self.code_hash == _released().get(self.key)


def changes(components: Iterable[Component], as_released: bool = False) -> str:
    """What these components add to the key of a result that they make.

    Released code adds its revision, and nothing at revision 1. Code that the release does not know,
    being new or edited, adds its hash.
    """
    changed = set()
    for one in components:
        if not (as_released or one.is_released):
            changed.add(f"{one.key} {one.revision} {one.code_hash}")
        elif one.revision > 1:
            changed.add(f"{one.key} {one.revision}")
    return short_hash(repr(sorted(changed)).encode()) if changed else ""


@cache
def _released() -> dict[str, str]:
    return dict(json.loads(RELEASED.read_bytes()))

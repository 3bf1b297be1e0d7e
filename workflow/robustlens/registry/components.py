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

RELEASED = Path(__file__).with_name("released.json")  # `make release-record` writes this file.


@dataclass(frozen=True)
class Component:
    """A `Component` declares an attack, a loss, a measure or the like, without importing it.

    `label` is printed on figures. `code` is "module:name", or the class or function itself. Raise
    `revision` when a release changes the component's numbers.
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
        """Return whether the component is a user's own, which is named "module:name".

        Whatever a plug-in takes beyond its declared `settings` goes in the setting `arguments`.
        """
        return ":" in self.name

    def users_code_with(self, settings: Mapping[str, Any]) -> list[UsersCode]:
        """Return the user's code that runs with these settings, as a list of at most one item.

        The list is empty for a built-in component, and for a plug-in that was passed as an object.
        """
        is_named = self.is_plugin and isinstance(self.code, str)
        return [UsersCode(self.name, settings.get("arguments") or "{}")] if is_named else []

    def load(self) -> Any:
        """Import and return the component's class or function."""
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

    def checked(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the given settings, each in its declared type, and refuse unknown settings.

        A value of None counts as left out.
        """
        present = {key: value for key, value in settings.items() if value is not None}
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
        """Return the checked settings that a user's `arguments` stand for.

        A built-in component checks each argument as a setting. A plug-in takes them all as they
        are.
        """
        return self.checked({"arguments": arguments or None} if self.is_plugin else arguments)

    def completed(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return every setting, with its given value or else its default."""
        present = self.checked(settings)
        defaults = {
            key: None if present.keys() & set(setting.follows) else setting.default
            for key, setting in self.settings.items()
        }
        return defaults | present

    @property
    def definitions(self) -> tuple[str, ...]:
        """Return the definitions from which the code's hash starts, each as "module:name"."""
        code = self.code
        return (code if isinstance(code, str) else f"{code.__module__}:{code.__qualname__}",)

    @property
    def key(self) -> str:
        """Return the kind and name, such as "attack linf", under which released.json lists it."""
        return f"{self.kind} {self.name}"

    @cached_property
    def code_hash(self) -> str:
        """Return a hash of the component's code and of its default settings."""
        if self.is_plugin and not isinstance(self.code, str):
            return object_hash(self.code)
        defaults = [
            (key, setting.default, setting.follows)
            for key, setting in sorted(self.settings.items())
        ]
        return short_hash(f"{definition_hash(self.definitions)}{defaults}".encode())

    @property
    def is_released(self) -> bool:
        """Return whether the code's hash is the hash that the release recorded."""
        return self.code_hash == _released().get(self.key)


def changes(components: Iterable[Component], as_released: bool = False) -> str:
    """Return what these components add to the key of a result that they make.

    Released code adds its revision, and nothing at revision 1. New or edited code also adds its
    hash. With `as_released`, all code is treated as released.
    """
    changed = set()
    for component in components:
        if not (as_released or component.is_released):
            changed.add(f"{component.key} {component.revision} {component.code_hash}")
        elif component.revision > 1:
            changed.add(f"{component.key} {component.revision}")
    return short_hash(repr(sorted(changed)).encode()) if changed else ""


@cache
def _released() -> dict[str, str]:
    return dict(json.loads(RELEASED.read_bytes()))

"""How components are declared, found by name and told from their released form.

Each kind of component has one `Registry`, in the `__init__.py` of its own package: `ATTACKS`,
`LOSSES`, `SCHEDULES`, `MEASURES`, `ARCHITECTURES` and `DATASETS`. No declaration imports torch.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

from robustlens.errors import RobustlensError, known_name
from robustlens.registry.hashing import definition_hash
from robustlens.registry.settings import Setting
from robustlens.registry.sources import importing_from_here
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

    def load(self) -> Any:
        if not isinstance(self.code, str):
            return self.code
        with importing_from_here():
            return resolve_name(self.code)

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The given settings, each in its declared type. None stands for one that is left out."""
        present = {key: value for key, value in given.items() if value is not None}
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


Declared = TypeVar("Declared", bound=Component)


class Registry(MutableMapping[str, Declared]):
    """The components of one kind, by name. `describe` declares one that is given as bare code."""

    def __init__(
        self,
        kind: str,
        components: Mapping[str, Declared],
        describe: Callable[[str, Any], Declared] | None = None,
    ) -> None:
        self.kind, self._describe = kind, describe
        self._components: dict[str, Declared] = {}
        self.update(components)

    def find(self, name: str) -> Declared:
        """By its name as people type it. An unknown one is refused, with the nearest known one."""
        return self[known_name(self.kind, name, self)]

    def __getitem__(self, name: str) -> Declared:
        return self._components[name]

    def __setitem__(self, name: str, component: Declared) -> None:
        if self._describe and not isinstance(component, Component):
            component = self._describe(name, component)
        self._components[name] = replace(component, kind=self.kind, name=name)

    def __delitem__(self, name: str) -> None:
        del self._components[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._components)

    def __len__(self) -> int:
        return len(self._components)

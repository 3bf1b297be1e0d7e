"""Defines `Registry`, which holds the components of one kind and finds each by its name."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import replace
from typing import Any, TypeVar

from robustlens.errors import known_name
from robustlens.identity.sources import code_name
from robustlens.registry.components import Component
from robustlens.registry.settings import Setting

Declared = TypeVar("Declared", bound=Component)


class Registry(MutableMapping[str, Declared]):
    """A `Registry` maps names to the components of one kind.

    `describe` makes the declaration of a component that is registered as a bare class or function.
    `plugin` makes the declaration of a user's own code. Without `plugin`, the registry accepts no
    plug-ins.
    """

    def __init__(
        self,
        kind: str,
        components: Mapping[str, Declared],
        describe: Callable[[str, Any], Declared] | None = None,
        plugin: Callable[[str, Any], Declared] | None = None,
    ) -> None:
        self.kind, self._describe, self._plugin = kind, describe, plugin
        self._components: dict[str, Declared] = {}
        self.update(components)

    def find(self, name: str | Callable[..., Any]) -> Declared:
        """Return the component that `name` stands for, regardless of case and separators.

        A plug-in is given as "module:name", or as the function itself. An unknown name is refused,
        with a suggestion of the nearest known name.
        """
        if self._plugin and callable(name):
            named: Any = name if hasattr(name, "__qualname__") else type(name)
            return self._as_plugin(f"{named.__module__}:{named.__qualname__}", name)
        if self._plugin and ":" in str(name):
            return self[code_name(str(name))]
        return self[known_name(self.kind, str(name), self)]

    def _as_plugin(self, name: str, code: Any) -> Declared:
        assert self._plugin is not None
        declared = self._plugin(name.partition(":")[2].rpartition(".")[2], code)
        settings = {**declared.settings, "arguments": Setting(str)}
        return replace(declared, kind=self.kind, name=name, settings=settings)

    def __contains__(self, name: object) -> bool:
        return name in self._components

    def __getitem__(self, name: str) -> Declared:
        is_plugin = self._plugin and ":" in name
        return self._as_plugin(name, name) if is_plugin else self._components[name]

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

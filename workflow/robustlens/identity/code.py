"""Identifies a user's plug-in or factory without running any of its code.

The main hash covers the definition and everything that the definition uses (definitions.py). A
second hash, the `context`, covers whatever the main hash cannot. It is empty for plain code.
"""

import ast
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.identity.definitions import definition_hash
from robustlens.identity.remembering import remembered
from robustlens.identity.sources import loaded_modules, parsed, path_named
from robustlens.identity.syntax import is_plain_module, normalised
from robustlens.specs import RESULTS
from robustlens.specs.arguments import from_text
from robustlens.specs.credentials import revealed_except_credentials
from robustlens.specs.encoding import file_hash, short_hash

# This folder holds a marker for each file that a plug-in's arguments name and a job wrote to.
WRITTEN = RESULTS / "logs" / "written"


@dataclass(frozen=True)
class UsersCode:
    """`UsersCode` is a user's plug-in or factory, together with its arguments.

    `name` is "module:name", and `arguments` is the text that specs/arguments.py writes.
    """

    name: str
    arguments: str = "{}"

    @property
    def module(self) -> str:
        return self.name.partition(":")[0]

    @cached_property
    def modules(self) -> dict[str, Path | None]:
        """Return every module that the code may load, with its file if it is the user's."""
        return loaded_modules(self.module)

    @cached_property
    def trees(self) -> dict[str, ast.Module]:
        """Return the syntax tree of each of the user's modules that the code may load."""
        return {name: parsed(file) for name, file in sorted(self.modules.items()) if file}

    @property
    def definition(self) -> str:
        """Return a hash of the definition, or "" if the code belongs to an installed package."""
        return definition_hash((self.name,)) if self.module in self.trees else ""

    @property
    def context(self) -> str:
        """Return a hash of what the definition's hash misses, or "" if it misses nothing.

        The context covers the files and environment variables that the arguments refer to. If any
        of the user's modules fails `is_plain_module`, it covers all of those modules in full as
        well.
        """
        if not all(is_plain_module(tree, self.trees) for tree in self.trees.values()):
            return self.whole
        return short_hash(repr(inputs).encode()) if (inputs := self._inputs()) else ""

    @property
    def whole(self) -> str:
        """Return a hash of the user's modules in full, and of what the arguments refer to."""
        return short_hash(repr([*map(normalised, self.trees.values()), *self._inputs()]).encode())

    @property
    def values(self) -> dict[str, Any]:
        """Return the parsed arguments, with environment variables filled in except credentials."""
        return dict(revealed_except_credentials(from_text(self.arguments)))

    def _inputs(self) -> list[str]:
        """Hash the files that the arguments name, and the environment variables that they use."""
        values = self.values
        paths = map(path_named, texts_in([values[key] for key in sorted(values, key=str)]))
        files = (path for path in paths if path and path.is_file())
        hashes = [contents_of(file) for file in files if not written_marker(file).exists()]
        return hashes + [short_hash(repr(values).encode())] * (values != from_text(self.arguments))


def context_of(plugins: Iterable[UsersCode]) -> str:
    """Return one hash of the plug-ins' contexts, or "" if all of the contexts are empty."""
    contexts = [context for plugin in plugins if (context := plugin.context)]
    return short_hash(repr(contexts).encode()) if contexts else ""


def check_unedited(name: str, planned: str, current: str) -> None:
    """Refuse to go on if the hash of a user's code has changed since the run was planned."""
    if planned != current:
        raise RobustlensError(f"{name} was edited during this run. Run Snakemake again.")


def contents_of(file: Path) -> str:
    """Return a hash of the file's contents, which is cached until the file changes."""
    return remembered([file], "contents", lambda: file_hash(file))


def written_marker(file: Path) -> Path:
    """Return the path of the marker that says that a plug-in wrote to `file`.

    A file that a plug-in writes, such as its own log, does not count as an input of that plug-in.
    """
    return WRITTEN / short_hash(bytes(relative(file)))


def relative(path: Path) -> Path:
    """Return the path relative to the working directory if it lies there, and else unchanged."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def texts_in(value: Any) -> Iterator[str]:
    """Yield each string in nested lists and mappings, except for empty strings and bare slashes."""
    if isinstance(value, str) and value.strip("/"):
        yield value
    elif isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(part)

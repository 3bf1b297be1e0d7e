"""A user's plug-in or factory, known without running any of it.

It is known by its definition and by all that this uses (definitions.py). Whatever that cannot
cover is its `context`, which is empty for plain code.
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
from robustlens.specs.credentials import revealed_in_part
from robustlens.specs.encoding import file_hash, short_hash

WRITTEN = RESULTS / "logs" / "written"  # It has a note for each argument that a job wrote to.


@dataclass(frozen=True)
class UsersCode:
    """`name` is "module:name", and `arguments` are as specs/arguments.py writes them."""

    name: str
    arguments: str = "{}"

    @property
    def module(self) -> str:
        return self.name.partition(":")[0]

    @cached_property
    def modules(self) -> dict[str, Path | None]:
        """Every module that importing it may load, with the file of each that is the user's."""
        return loaded_modules(self.module)

    @cached_property
    def trees(self) -> dict[str, ast.Module]:
        return {name: parsed(file) for name, file in sorted(self.modules.items()) if file}

    @property
    def definition(self) -> str:
        """A hash of its definition, or nothing if it belongs to an installed package."""
        return definition_hash((self.name,)) if self.module in self.trees else ""

    @property
    def context(self) -> str:
        """A hash of what its arguments refer to and, unless all are plain, of its whole modules."""
        if not all(is_plain_module(tree, self.trees) for tree in self.trees.values()):
            return self.whole
        return short_hash(repr(inputs).encode()) if (inputs := self._inputs()) else ""

    @property
    def whole(self) -> str:
        """A hash of all the user's modules that it loads, and of what its arguments refer to."""
        return short_hash(repr([*map(normalised, self.trees.values()), *self._inputs()]).encode())

    @property
    def values(self) -> dict[str, Any]:
        return dict(revealed_in_part(from_text(self.arguments)))

    def _inputs(self) -> list[str]:
        """Hash the files that the arguments name, and the environment variables that they use."""
        values = self.values
        paths = map(path_named, texts_in([values[key] for key in sorted(values, key=str)]))
        files = (path for path in paths if path and path.is_file())
        hashes = [contents_of(file) for file in files if not note_of_writing(file).exists()]
        return hashes + [short_hash(repr(values).encode())] * (values != from_text(self.arguments))


def context_of(plugins: Iterable[UsersCode]) -> str:
    contexts = [context for plugin in plugins if (context := plugin.context)]
    return short_hash(repr(contexts).encode()) if contexts else ""


def check_unedited(name: str, planned: str, now: str) -> None:
    if planned != now:
        raise RobustlensError(f"{name} was edited during this run. Run Snakemake again.")


def contents_of(file: Path) -> str:
    return remembered([file], "contents", lambda: file_hash(file))


def note_of_writing(file: Path) -> Path:
    """A file that a plug-in writes, such as its own log, is no input of that plug-in."""
    return WRITTEN / short_hash(bytes(relative(file)))


def relative(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value.strip("/"):
        yield value
    elif isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(part)

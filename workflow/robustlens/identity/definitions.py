"""Hashes a definition together with all the definitions that it uses, directly or not.

The hash ignores whatever cannot change a number: comments, docstrings, annotations, messages,
checks that refuse bad input, which file a definition lies in, and the rest of that file.
"""

import ast
import inspect
import textwrap
from collections import defaultdict
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.identity.remembering import REMEMBERED
from robustlens.identity.sources import is_users_file, module_file, origin_of, parsed
from robustlens.identity.syntax import (
    ON_IMPORT,
    Import,
    dotted,
    names_changed,
    normalised,
    paths_in,
    stripped,
)
from robustlens.specs.encoding import short_hash

PACKAGE = Path(__file__).parents[1]
# The hash does not follow a name into these. The modules only handle files, names and progress,
# and a spec already decides its result's path. The base class of attacks counts as evaluation
# code, so that editing it retrains no model.
NOT_FOLLOWED = tuple(
    f"robustlens.{name}."
    for name in (
        *("gpu_choice", "errors", "identity", "registry", "specs", "storage", "version"),
        *("pipeline.staleness.revisions", "runtime.progress"),
        *("training.run.activity", "training.run.start"),
        "attacks.base.Attack",
    )
)


@cache
def definition_hash(definitions: tuple[str, ...]) -> str:
    """Return a hash of the definitions, each given as "module:name", and of all that they use.

    The hash follows names into robustlens, the user's modules and the definitions' own package, but
    into no other installed package.

    In a workflow's folder, the hashes of robustlens's own code are cached on disk until any of its
    files changes, since parsing that code would add seconds to every run.
    """
    if not (
        REMEMBERED.parent.is_dir() and all(name.startswith("robustlens.") for name in definitions)
    ):
        return _computed_hash(definitions)
    key = short_hash(repr((_contents_at_start(), definitions)).encode())
    # The hash is part of an empty file's name, so it is never half written.
    for cache_file in REMEMBERED.glob(f"{key}.*"):
        return cache_file.suffix[1:]
    digest = _computed_hash(definitions)
    if _package_contents() == _contents_at_start():
        with suppress(OSError):
            REMEMBERED.mkdir(exist_ok=True)
            (REMEMBERED / f"{key}.{digest}").touch()
    return digest


def _package_contents() -> str:
    """Return a hash of every source file and HTML template of robustlens."""
    files = sorted(file for file in PACKAGE.rglob("*") if file.suffix in (".py", ".html"))
    parts = (
        bytes(file.relative_to(PACKAGE)) + file.read_bytes() for file in files if file.is_file()
    )
    return short_hash(b"".join(parts))


_contents_at_start = cache(_package_contents)


def _computed_hash(definitions: tuple[str, ...]) -> str:
    """Compute `definition_hash` without a cache, by following every name that the code uses."""
    waiting = [tuple(definition.split(":")) for definition in definitions]
    home_package = waiting[0][0].partition(".")[0]
    for module, name in waiting:
        if not ((source := _source(module, home_package)) and source.binds(name)):
            raise RobustlensError(
                f"There is no source code for {module}:{name}. Check the name. Its module must be "
                "installed, or lie in the working directory."
            )
    seen, texts = set(waiting), set()
    while waiting:
        module, name = waiting.pop()
        source = _source(module, home_package)
        assert source is not None
        defining_texts, used = source.meaning(name)
        texts |= defining_texts
        for path in used:
            if f"{path}.".startswith(NOT_FOLLOWED):
                continue
            if not (places := _places(path, home_package)):
                texts.add(path)  # A library's code is identified by its name alone.
            waiting += places - seen
            seen |= places
    return short_hash("".join(sorted(texts)).encode())


def object_hash(code: Any) -> str:
    """Hash a function that was passed as an object, and so may have no source file.

    Only its own definition and the plain values that it holds are covered. Everything else that it
    uses is hashed from the live object, by values.py.
    """
    if isinstance(code, partial):
        return short_hash(f"{object_hash(code.func)}{code.args}{code.keywords}".encode())
    defined = code if hasattr(code, "__qualname__") else type(code)
    cells = [cell.cell_contents for cell in getattr(code, "__closure__", None) or ()]
    values = [*cells, *getattr(code, "__dict__", {}).values()]
    plain = [value for value in values if isinstance(value, int | float | str)]
    try:
        tree = normalised(ast.parse(textwrap.dedent(inspect.getsource(defined))))
    except (OSError, TypeError, SyntaxError):
        compiled = getattr(defined, "__code__", None)
        constants = compiled and [
            constant for constant in compiled.co_consts if not inspect.iscode(constant)
        ]
        tree = compiled and (compiled.co_code, compiled.co_names, constants)
    return short_hash(repr([tree, plain]).encode())


@cache
def _places(path: str, home: str) -> set[tuple[str, str]]:
    """Return the (module, name) pairs that a dotted path leads to, or none if it is not followed.

    A path that ends at a module leads to all of that module's names. The calls that a module makes
    on import are always included.
    """
    parts = path.split(".")
    for length in range(len(parts), 0, -1):
        if source := _source(module := ".".join(parts[:length]), home):
            names = parts[length : length + 1] or [*source.statements, *source.imports]
            return {(module, name) for name in (*names, ON_IMPORT)}
    return set()


@cache
def _source(module: str, home: str) -> "_Source | None":
    """Return the parsed module if it belongs to robustlens, the package `home` or the user."""
    top, *rest = module.split(".")
    if top == "robustlens":
        stem = PACKAGE.joinpath(*rest)
        # Names are compared with the folder's listing, since some file systems ignore case.
        listed = {path.name for path in stem.parent.glob("*")}
        files = {stem.name: stem / "__init__.py", f"{stem.name}.py": stem.with_suffix(".py")}
        file = next(
            (
                candidate
                for name, candidate in files.items()
                if name in listed and candidate.is_file()
            ),
            None,
        )
    else:
        file = module_file(module)
        file = file if file and (top == home or is_users_file(str(file))) else None
    return _Source(module, file) if file else None


class _Source:
    """Holds a module's imports, and the top-level statements that bind or change each name."""

    def __init__(self, module: str, file: Path) -> None:
        self._module, self._template = module, file.with_suffix(".html")
        self._package = module if file.name == "__init__.py" else module.rpartition(".")[0]
        self.statements: dict[str, list[ast.stmt]] = defaultdict(list)
        self.imports: dict[str, str] = {}
        self._starred: list[str] = []
        for statement in parsed(file).body:
            if isinstance(statement, Import):
                self.imports |= self._imported(statement)
            else:
                for name in set(names_changed(statement)):
                    self.statements[name].append(statement)
        self.meaning = cache(self._meaning)

    def binds(self, name: str) -> bool:
        """Return whether the module defines or imports the first part of a dotted name."""
        return name.partition(".")[0] in self.statements.keys() | self.imports.keys()

    def _meaning(self, name: str) -> tuple[set[str], set[str]]:
        """Return the normalised statements that define `name`, and the dotted paths they use."""
        name = name.partition(".")[0]
        statements = self.statements.get(name, [])
        if any(map(_declares_components, statements)):
            return set(), set()  # A result depends only on the components that its spec names.
        trees = [stripped(statement) for statement in statements]
        texts = {repr(normalised(tree)) for tree, _ in trees}
        used = {self.imports[name]} if name in self.imports else set()
        if name == ON_IMPORT and self._template.exists():
            texts.add(self._template.read_text(encoding="utf-8"))
        for tree, inner_imports in trees:
            imports = self.imports | self._imported(*inner_imports)
            for path in paths_in(tree):
                first, dot, rest = path.partition(".")
                if first in imports:
                    used.add(f"{imports[first]}{dot}{rest}")
                if first in self.statements:
                    used.add(f"{self._module}.{first}")
                used |= {f"{module}.{path}" for module in self._starred}
        return texts, used

    def _imported(self, *statements: Import) -> dict[str, str]:
        """Return the dotted path that each imported name stands for, and record star imports."""
        paths = {}
        for statement in statements:
            for alias in statement.names:
                if isinstance(statement, ast.Import):
                    path = alias.name if alias.asname else alias.name.partition(".")[0]
                    paths[alias.asname or path] = path
                    continue
                if not (module := origin_of(statement, self._package)):
                    continue
                self._starred += [module] * (alias.name == "*")
                paths[alias.asname or alias.name] = f"{module}.{alias.name}"
        return paths


def _declares_components(statement: ast.stmt) -> bool:
    value = getattr(statement, "value", None)
    return isinstance(value, ast.Call) and dotted(value.func) == "Registry"

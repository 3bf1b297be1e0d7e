"""A hash of a definition and of all the definitions that it uses, directly or not.

It is blind to what cannot change a number: comments, docstrings, annotations, messages, checks
that refuse bad input, the file that a definition lies in, and the rest of that file.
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
# These are not followed. The modules handle files, names and progress, and specs act through a
# result's path. What all attacks share belongs to evaluation, so that no edit to it retrains.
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
    """Each of `definitions` is "module:name". No installed package but their own is followed.

    In a workflow's folder, the hashes of our own code are kept for as long as no file of it
    changes, since parsing it would take seconds of every run.
    """
    if not (
        REMEMBERED.parent.is_dir() and all(one.startswith("robustlens.") for one in definitions)
    ):
        return _computed_hash(definitions)
    key = short_hash(repr((_contents_at_start(), definitions)).encode())
    # The hash is part of an empty file's name, so it is never half written.
    for kept in REMEMBERED.glob(f"{key}.*"):
        return kept.suffix[1:]
    found = _computed_hash(definitions)
    if _package_contents() == _contents_at_start():
        with suppress(OSError):
            REMEMBERED.mkdir(exist_ok=True)
            (REMEMBERED / f"{key}.{found}").touch()
    return found


def _package_contents() -> str:
    files = sorted(one for one in PACKAGE.rglob("*") if one.suffix in (".py", ".html"))
    parts = (
        bytes(file.relative_to(PACKAGE)) + file.read_bytes() for file in files if file.is_file()
    )
    return short_hash(b"".join(parts))


_contents_at_start = cache(_package_contents)


def _computed_hash(definitions: tuple[str, ...]) -> str:
    waiting = [tuple(one.split(":")) for one in definitions]
    home = waiting[0][0].partition(".")[0]
    for module, name in waiting:
        if not ((source := _source(module, home)) and source.binds(name)):
            raise RobustlensError(
                f"There is no source code for {module}:{name}. Check the name. Its module must be "
                "installed, or lie in the working directory."
            )
    seen, texts = set(waiting), set()
    while waiting:
        module, name = waiting.pop()
        source = _source(module, home)
        assert source is not None
        own, used = source.meaning(name)
        texts |= own
        for path in used:
            if f"{path}.".startswith(NOT_FOLLOWED):
                continue
            if not (places := _places(path, home)):
                texts.add(path)  # A library's name is all that is known of it.
            waiting += places - seen
            seen |= places
    return short_hash("".join(sorted(texts)).encode())


def object_hash(code: Any) -> str:
    """Hash the definition of a function that was passed as itself, and may have no source.

    All that it uses is known from the live object instead (values.py).
    """
    if isinstance(code, partial):
        return short_hash(f"{object_hash(code.func)}{code.args}{code.keywords}".encode())
    defined = code if hasattr(code, "__qualname__") else type(code)
    cells = [cell.cell_contents for cell in getattr(code, "__closure__", None) or ()]
    values = [*cells, *getattr(code, "__dict__", {}).values()]
    plain = [one for one in values if isinstance(one, int | float | str)]
    try:
        tree = normalised(ast.parse(textwrap.dedent(inspect.getsource(defined))))
    except (OSError, TypeError, SyntaxError):
        compiled = getattr(defined, "__code__", None)
        constants = compiled and [one for one in compiled.co_consts if not inspect.iscode(one)]
        tree = compiled and (compiled.co_code, compiled.co_names, constants)
    return short_hash(repr([tree, plain]).encode())


@cache
def _places(path: str, home: str) -> set[tuple[str, str]]:
    """The module and the name that a dotted path leads to; all of a module, if it ends at one."""
    parts = path.split(".")
    for length in range(len(parts), 0, -1):
        if source := _source(module := ".".join(parts[:length]), home):
            names = parts[length : length + 1] or [*source.statements, *source.imports]
            return {(module, name) for name in (*names, ON_IMPORT)}
    return set()


@cache
def _source(module: str, home: str) -> "_Source | None":
    top, *rest = module.split(".")
    if top == "robustlens":
        stem = PACKAGE.joinpath(*rest)
        # A name is compared as it is listed, since some file systems ignore case.
        listed = {path.name for path in stem.parent.glob("*")}
        files = {stem.name: stem / "__init__.py", f"{stem.name}.py": stem.with_suffix(".py")}
        file = next((one for name, one in files.items() if name in listed and one.is_file()), None)
    else:
        file = module_file(module)
        file = file if file and (top == home or is_users_file(str(file))) else None
    return _Source(module, file) if file else None


class _Source:
    """One module: the top-level statements that bind or change each name, and its imports."""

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
        return name.partition(".")[0] in self.statements.keys() | self.imports.keys()

    def _meaning(self, name: str) -> tuple[set[str], set[str]]:
        """The text of what defines `name`, and the dotted path of each thing that this uses."""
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
        """The dotted path that each imported name stands for."""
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

"""A hash of the code that a stage runs, blind to comments, docstrings and layout."""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from robustlens.encoding import short_hash

PACKAGE = Path(__file__).parent
# What these hold cannot change a number. Specs act through paths and parameters instead.
IGNORED = {
    f"robustlens.{name}"
    for name in ("errors", "progress", "provenance", "specs", "training.activity", "version")
}


@cache
def fingerprint(module: str) -> str:
    """Covers the module and all that it imports from this package, directly or not."""
    found, waiting = {module}, [module]
    while waiting:
        new = _read(waiting.pop())[1] - found - IGNORED
        found |= new
        waiting += new
    return short_hash(f"[{', '.join(_read(name)[0] for name in sorted(found))}]".encode())


def _file(module: str) -> Path | None:
    stem = PACKAGE.joinpath(*module.split(".")[1:])
    files = stem / "__init__.py", stem.with_suffix(".py")
    return next((file for file in files if file.is_file()), None)


@cache
def _read(module: str) -> tuple[str, set[str]]:
    """The module's essence, with the template of its name if it has one; and its imports."""
    file = _file(module)
    assert file is not None
    tree = ast.parse(file.read_bytes())
    template = file.with_suffix(".html")
    markup = template.read_text(encoding="utf-8") if template.exists() else ""
    return repr(essence(tree)) + markup, set(_imports(tree))


def _imports(tree: ast.Module) -> Iterator[str]:
    """The package imports itself only as `from robustlens... import name`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("robustlens"):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if _file(submodule) else str(node.module)


def essence(node: Any) -> Any:
    """Unlike `ast.dump`, this omits empty fields, which each Python version adds more of."""
    if isinstance(node, list):
        return [essence(item) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, value) for name, value in ast.iter_fields(node) if value not in (None, [])]
    return type(node).__name__, [(name, essence(value)) for name, value in fields]


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)

"""A user's `module:function` by name, and a hash of its code, without running any of it."""

import ast
import sys
from collections.abc import Iterator, Mapping
from importlib.util import resolve_name
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.registry.hashing import definition_hash
from robustlens.registry.sources import importing_from_here, parsed, path_named, users_file
from robustlens.registry.syntax import normalised
from robustlens.specs import Start
from robustlens.specs.encoding import file_hash, short_hash


def code_hash(factory: str, arguments: Mapping[str, Any]) -> str:
    """Of the module, the user's other modules that it imports, and files that `arguments` name."""
    trees, _ = users_code(factory)
    paths = (path_named(one) for _, one in sorted(arguments.items()) if isinstance(one, str))
    files = [file_hash(path) for path in paths if path and path.is_file()]
    return short_hash(repr([*(normalised(trees[name]) for name in sorted(trees)), *files]).encode())


def trained_code(factory: str) -> str:
    """For a network that is trained here: only what the factory uses, and no installed package."""
    with importing_from_here():
        is_users = users_file(factory.partition(":")[0])
    return definition_hash((factory,)) if is_users else ""


def check_factory_unchanged(start: Start) -> None:
    is_unread = start.factory and start.factory.partition(":")[0] not in sys.modules
    if is_unread and trained_code(str(start.factory)) != start.code:
        raise RobustlensError(f"{start.factory} was edited during this run. Run Snakemake again.")


def users_code(factory: str) -> tuple[dict[str, ast.Module], set[str]]:
    """The user's modules that the factory imports, directly or not; and all that they import."""
    trees: dict[str, ast.Module] = {}
    waiting, seen = [factory.partition(":")[0]], set()
    with importing_from_here():
        while waiting:
            seen.add(module := waiting.pop())
            if module not in trees and (file := users_file(module)):
                trees[module] = parsed(file)
                parent = module.rpartition(".")[0]
                package = module if file.name == "__init__.py" else parent
                waiting += [parent, *_imports(trees[module], package)]
    return trees, seen


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))

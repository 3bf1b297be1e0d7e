"""A user's `module:function` by name, and a hash of its code, without running any of it."""

import ast
import re
from collections.abc import Iterator, Mapping
from importlib.util import resolve_name
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.registry.sources import importing_from_here, parsed, path_named, users_file
from robustlens.registry.syntax import normalised
from robustlens.specs.encoding import file_hash, short_hash

FACTORY_NAME = re.compile(r"(?P<module>\w+(\.\w+)*):(?P<function>\w+(\.\w+)*)")


def check_factory(factory: str) -> str:
    """In its one spelling, which "./nets/mine.py:build" is not."""
    name = factory.strip().removeprefix("./").replace(".py:", ":").replace("/", ".")
    if not FACTORY_NAME.fullmatch(name):
        raise RobustlensError(
            f"'{factory}' is no factory. Write module:function, as in torchvision.models:resnet18."
        )
    return name


def code_hash(factory: str, arguments: Mapping[str, Any]) -> str:
    """Of the module, the user's other modules that it imports, and files that `arguments` name."""
    trees, _ = users_code(factory)
    paths = (path_named(one) for _, one in sorted(arguments.items()) if isinstance(one, str))
    files = [file_hash(path) for path in paths if path and path.is_file()]
    return short_hash(repr([*(normalised(trees[name]) for name in sorted(trees)), *files]).encode())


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

"""Where a user's `module:function` lies, and a hash of its code, without running any of it."""

import ast
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import invalidate_caches
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from robustlens.encoding import file_hash, short_hash
from robustlens.errors import RobustlensError
from robustlens.fingerprint import essence

INSTALLED = {"site-packages", "dist-packages"}
FACTORY = re.compile(r"(?P<module>\w+(\.\w+)*):(?P<function>\w+(\.\w+)*)")


def check_factory(factory: str) -> str:
    """In its one spelling, which "./nets/mine.py:build" is not."""
    name = factory.strip().removeprefix("./").replace(".py:", ":").replace("/", ".")
    if not FACTORY.fullmatch(name):
        raise RobustlensError(
            f"'{factory}' is no factory. Write module:function, as in torchvision.models:resnet18."
        )
    return name


@contextmanager
def importing_from_here() -> Iterator[None]:
    """The working directory comes last, so that no file in it replaces an installed package."""
    sys.path.append(str(Path.cwd()))
    invalidate_caches()
    try:
        yield
    finally:
        sys.path.reverse()
        sys.path.remove(str(Path.cwd()))
        sys.path.reverse()


def code_hash(factory: str, arguments: Mapping[str, Any]) -> str:
    """Of the module, the user's other modules that it imports, and files that `arguments` name."""
    trees: dict[str, ast.Module] = {}
    waiting = [factory.partition(":")[0]]
    with importing_from_here():
        while waiting:
            if (module := waiting.pop()) not in trees and (file := _own_file(module)):
                try:
                    trees[module] = ast.parse(file.read_bytes(), file)
                except SyntaxError as error:
                    raise RobustlensError(f"Mend the factory's code: {error}.") from error
                parent = module.rpartition(".")[0]
                package = module if file.name == "__init__.py" else parent
                waiting += [parent, *_imports(trees[module], package)]
    paths = (Path(one) for _, one in sorted(arguments.items()) if isinstance(one, str))
    files = [file_hash(path) for path in paths if path.is_file()]
    return short_hash(repr([*(essence(trees[name]) for name in sorted(trees)), *files]).encode())


def _own_file(module: str) -> Path | None:
    top, *rest = module.split(".")
    skipped = top in ("", "__main__", "robustlens") or top in sys.stdlib_module_names
    if skipped or not (found := find_spec(top)):
        return None
    stems = [Path(folder, *rest) for folder in found.submodule_search_locations or ()]
    files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py"))]
    files += [Path(found.origin)] if found.origin and not rest else []
    own = (file for file in files if not INSTALLED.intersection(file.parts))
    return next((file for file in own if file.suffix == ".py" and file.is_file()), None)


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= package.count(".") + bool(package):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))

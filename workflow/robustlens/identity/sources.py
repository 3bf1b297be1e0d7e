"""Finds and parses Python source files without running them."""

import ast
import re
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType

from robustlens.errors import RobustlensError
from robustlens.identity.syntax import paths_in

INSTALLED = {"site-packages", "dist-packages"}
NOT_THE_USERS = f"{sysconfig.get_path('stdlib')}/", f"{Path(__file__).parents[1]}/", "<frozen"


@contextmanager
def importing_from_here() -> Iterator[None]:
    """Make the modules in the working directory importable within the block.

    The directory comes last in `sys.path`, so that no file in it shadows an installed package.
    """
    sys.path.append(folder := str(Path.cwd()))
    invalidate_caches()
    try:
        yield
    finally:
        sys.path.reverse()
        sys.path.remove(folder)
        sys.path.reverse()


def module_file(module: str) -> Path | None:
    """Find a module's source file without importing it, or any package above it."""
    top, *rest = module.split(".")
    if top in ("", "__main__") or top in sys.stdlib_module_names:
        return None
    with importing_from_here():
        if not (spec := find_spec(top)):
            return None
        stems = [Path(folder, *rest) for folder in spec.submodule_search_locations or ()]
    files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py"))]
    files += [Path(spec.origin)] if spec.origin and not rest else []
    return next((file for file in files if file.suffix == ".py" and file.is_file()), None)


def is_users_file(file: str) -> bool:
    """Return whether the file belongs neither to Python, an installed package nor robustlens."""
    return not (INSTALLED & set(Path(file).parts) or file.startswith(NOT_THE_USERS))


def is_users_class(kind: type) -> bool:
    """Return whether the class is defined in one of the user's modules."""
    return is_users_module(sys.modules.get(kind.__module__))


def is_users_module(module: ModuleType | None) -> bool:
    """Return whether the module is the user's own.

    A module without a file is the user's only if it is `__main__`, as in a notebook. Other such
    modules are built into Python.
    """
    file = getattr(module, "__dict__", {}).get("__file__")
    return is_users_file(file) if file else getattr(module, "__name__", "__main__") == "__main__"


def loaded_modules(first: str) -> dict[str, Path | None]:
    """Return every module that importing `first` may load, with its file if it is the user's."""
    modules: dict[str, Path | None] = {}
    waiting, folders = [first], list[Path]()
    while waiting:
        if (module := waiting.pop()) in modules:
            continue
        file = module_file(module)
        if file is None and folders and not _is_importable(module.partition(".")[0]):
            file = _find_in_folders(folders, module)
        modules[module] = file = file if file and is_users_file(str(file)) else None
        if file:
            tree, parent = parsed(file), module.rpartition(".")[0]
            waiting += [parent, *_imports(tree, module if file.name == "__init__.py" else parent)]
            if any(path.startswith(("sys.path", "site.")) for path in paths_in(tree)):
                texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
                named = (path_named(text) for text in texts if isinstance(text, str))
                folders += [*filter(None, named), file.parent]
    return modules


def _is_importable(top: str) -> bool:
    with importing_from_here():
        return top in ("", "__main__") or find_spec(top) is not None


def _find_in_folders(folders: list[Path], module: str) -> Path | None:
    """Look for a module in and near the folders that a user's code may add to `sys.path`."""
    stem = module.replace(".", "/")
    patterns = [
        f"{'*/' * depth}{stem}{end}" for depth in range(3) for end in (".py", "/__init__.py")
    ]
    files = (file for pattern in patterns for folder in folders for file in folder.glob(pattern))
    return next(files, None)


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (base := origin_of(node, package)):
            yield from (
                base,
                *(f"{base}.{alias.name}" for alias in node.names if alias.name != "*"),
            )


def origin_of(statement: ast.ImportFrom, package: str) -> str:
    """Return the absolute name of the module that the statement imports from.

    The name is empty if a relative import leads out of the package.
    """
    is_within = statement.level <= package.count(".") + bool(package)
    return (
        resolve_name("." * statement.level + (statement.module or ""), package) if is_within else ""
    )


def parsed(file: Path) -> ast.Module:
    """Return the file's syntax tree, and report a syntax error without a traceback."""
    try:
        return ast.parse(file.read_bytes(), file)
    except SyntaxError as error:
        raise RobustlensError(f"Python cannot parse {file}: {error}.") from error


def path_named(text: str | Path) -> Path | None:
    """Return the existing file or folder that the text names, or None. Any text is safe to pass."""
    try:
        return path if text and (path := Path(text).expanduser().absolute()).exists() else None
    except (OSError, RuntimeError, ValueError):
        return None


def code_name(text: str) -> str:
    """Return a factory's or a plug-in's name as "module:name", so "./my.py:f" becomes "my:f"."""
    name = text.strip().removeprefix("./").replace(".py:", ":").replace("/", ".")
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name):
        raise RobustlensError(
            f"'{text}' is not a factory or plug-in. Write module:function, as in "
            "torchvision.models:resnet18."
        )
    return name

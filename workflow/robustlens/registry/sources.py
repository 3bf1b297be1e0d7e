"""Python source files, found and read without running them."""

import ast
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path

from robustlens.errors import RobustlensError

INSTALLED = {"site-packages", "dist-packages"}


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


def users_file(module: str, even_installed: bool = False) -> Path | None:
    """The file of a module that is neither ours nor, unless that is asked for, installed."""
    top, *rest = module.split(".")
    skipped = top in ("", "__main__", "robustlens") or top in sys.stdlib_module_names
    if skipped or not (found := find_spec(top)):
        return None
    stems = [Path(folder, *rest) for folder in found.submodule_search_locations or ()]
    files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py"))]
    files += [Path(found.origin)] if found.origin and not rest else []
    own = (file for file in files if even_installed or not INSTALLED.intersection(file.parts))
    return next((file for file in own if file.suffix == ".py" and file.is_file()), None)


def parsed(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), file)
    except SyntaxError as error:
        raise RobustlensError(f"Mend the code of {file}: {error}.") from error


def path_named(text: str | Path) -> Path | None:
    """The file or folder that a setting names, if it does. It may be any text at all."""
    try:
        return path if text and (path := Path(text).expanduser().absolute()).exists() else None
    except (OSError, RuntimeError, ValueError):
        return None


def code_name(text: str) -> str:
    """A factory's or a plug-in's "module:name" in its one spelling, which "./my.py:name" is not."""
    name = text.strip().removeprefix("./").replace(".py:", ":").replace("/", ".")
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", name):
        raise RobustlensError(
            f"'{text}' is no factory or plug-in. Write module:function, as in "
            "torchvision.models:resnet18."
        )
    return name

"""The files and packages that a factory reads. Once one of them changes, its network may have."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from robustlens.models.factory_code import users_code
from robustlens.registry.sources import INSTALLED, importing_from_here, path_named
from robustlens.specs.encoding import file_hash

Reads = dict[str, str]  # from "file PATH", "module NAME" or "package NAME" to a hash or a version

# Their libraries open these outside Python, where no audit hook sees it.
OPENED_UNSEEN = (".safetensors", ".h5", ".hdf5", ".onnx", ".gguf", ".pt", ".pth", ".ckpt")
# An upgrade of these measures none of our own networks again, either.
COMMON = {"torch", "numpy", "safetensors", "robustlens"}
SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/")


@contextmanager
def opened_files() -> Iterator[set[str]]:
    """Fills with what Python opens for reading inside, and with the modules that it imports."""
    opened: set[str] = set()
    before, is_open = set(sys.modules), True

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        is_read = is_open and event == "open" and not arguments[2] & (os.O_WRONLY | os.O_CREAT)
        if is_read and not isinstance(arguments[0], int):
            opened.add(str(Path(os.fsdecode(arguments[0])).absolute()))

    sys.addaudithook(note)  # A hook cannot be removed.
    try:
        yield opened
    finally:
        is_open = False
    opened.update(filter(None, map(_file_of, sys.modules.keys() - before)))


def reads_of(
    factory: str, arguments: Mapping[str, Any], opened: Iterable[str], classes: Iterable[type]
) -> Reads:
    """`classes` are those of the network's layers. The user's code has a hash of its own."""
    trees, imported = users_code(factory)
    literals = [node for tree in trees.values() for node in ast.walk(tree)]
    texts = [node.value for node in literals if isinstance(node, ast.Constant)]
    named = (file for text in _texts([arguments, texts]) for file in _weights_at(text))
    skipped = *SYSTEM, f"{Path(os.__file__).parent}/", f"{Path(__file__).parents[1]}/"
    hashed = set(map(_file_of, trees))
    files = {
        path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        for path in map(Path, {*opened, *named} - hashed)
        if not str(path).startswith(skipped)
        if not INSTALLED.intersection(path.parts) and path.suffix != ".pyc"
        if path.name not in ("token", ".netrc")
    }
    home = factory.partition(":")[0]
    modules = {home, *(kind.__module__ for kind in classes)} - trees.keys()
    modules = {one for one in modules if one == home or one.partition(".")[0] not in COMMON}
    tops = {one.partition(".")[0] for one in imported} - COMMON
    tops |= {one.partition(".")[0] for one in modules}
    installed = packages_distributions()
    keys = [
        *(f"file {path}" for path in files),
        *(f"module {name}" for name in modules),
        *(f"package {name}" for top in tops for name in installed.get(top, ())),
    ]
    return {key: state for key in sorted(keys) if (state := _state_of(key))}


def first_changed(reads: Reads) -> str | None:
    """What is missing cannot be judged: the results may have been copied without it."""
    return next((key for key, was in reads.items() if _state_of(key) not in (was, None)), None)


def renewed(reads: Reads) -> Reads:
    return {key: _state_of(key) or was for key, was in reads.items()}


def files_among(reads: Reads) -> list[Path]:
    return [Path(key.removeprefix("file ")) for key in reads if key.startswith("file ")]


def _state_of(key: str) -> str | None:
    kind, _, name = key.partition(" ")
    if kind == "package":
        try:
            return version(name).partition("+")[0]  # A build for another CUDA is the same code.
        except PackageNotFoundError:
            return None
    files = [Path(name)] if kind == "file" else _places_of(name)
    return next((file_hash(file) for file in files if file.is_file()), None)


def _places_of(module: str) -> list[Path]:
    """Without importing anything."""
    top, *rest = module.split(".")
    with importing_from_here():
        found = find_spec(top) if top != "__main__" else None
    if not found or not rest:
        return [Path(found.origin)] if found and found.origin else []
    stems = [Path(folder, *rest) for folder in found.submodule_search_locations or ()]
    return [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py"))]


def _file_of(module: str) -> str:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return str(Path(file).absolute()) if isinstance(file, str) else ""


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value.strip("/"):
        yield value
    elif isinstance(value, Mapping | list):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(part)


def _weights_at(text: str) -> Iterator[str]:
    """The file that `text` names, or those in that folder. One that holds ours is not searched."""
    path = path_named(text)
    found: Iterable[Path] = [path] if path else []
    if path and path.is_dir():
        holds_results = Path("results").resolve().is_relative_to(path.resolve())
        found = (path.glob if holds_results else path.rglob)("*.safetensors")
    return (str(one) for one in found if one.suffix in OPENED_UNSEEN and one.is_file())

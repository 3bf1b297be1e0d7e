"""The files and packages that a user's code read as it ran. A result is stale once they change."""

import ast
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from pathlib import Path
from types import FrameType
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.identity.code import (
    UsersCode,
    contents_of,
    context_of,
    note_of_writing,
    relative,
    texts_in,
)
from robustlens.identity.sources import is_users_file, module_file, path_named
from robustlens.specs import RESULTS, Model
from robustlens.specs.encoding import short_hash
from robustlens.storage import RESUME_STATE, WEIGHTS, read_metadata, read_record, write_text
from robustlens.storage.provenance import noting

Reads = dict[str, str]  # from "file PATH", "module NAME" or "package NAME" to a hash or a version

NOTE, CONTEXT = "reads.json", "context"  # a file in a model's folder, and one of its keys
# Their libraries open these outside Python, where no audit hook sees it.
OPENED_UNSEEN = (".safetensors", ".h5", ".hdf5", ".onnx", ".gguf", ".pt", ".pth", ".ckpt")
# An upgrade of these measures none of our own networks again, either.
COMMON = {"torch", "numpy", "safetensors", "robustlens"}
SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/")

_watches: list["ReadRecorder"] = []


class ReadRecorder:
    """It notes each file that is opened while the user's code is on the stack."""

    def __init__(self, plugins: Sequence[UsersCode], known: Reads) -> None:
        self._plugins, self._reads, self._loaded = plugins, dict(known), set(sys.modules)
        self._homes = {plugin.module.partition(".")[0] for plugin in plugins} - COMMON
        self._outside = list(_stack(sys._getframe()))
        # The user's modules have a hash of their own, which ignores their comments.
        self.ignored = {file for plugin in plugins for file in plugin.modules.values() if file}
        self.layers: set[str] = set()  # the modules that a built network's layers come from

    def reads(self) -> Reads:
        for name in sys.modules.keys() - self._loaded:
            if isinstance(file := getattr(sys.modules[name], "__dict__", {}).get("__file__"), str):
                self._note(Path(file).absolute())
        modules = {name for plugin in self._plugins for name in plugin.modules} | self.layers
        users = {name for plugin in self._plugins for name in plugin.trees}
        homes = {plugin.module for plugin in self._plugins}
        layers = {name for name in self.layers if name.partition(".")[0] not in COMMON}
        tops = {name.partition(".")[0] for name in modules - users} - COMMON
        keys = [f"module {name}" for name in (homes | layers) - users]
        keys += [f"package {name}" for top in tops for name in _distributions().get(top, ())]
        libraries = {key: state for key in keys if (state := _state_of(key))}
        return dict(sorted((self._reads | libraries).items()))

    def on_open(self, path: Path, flags: int, frame: FrameType | None) -> None:
        if not self._is_by_user(frame):
            return
        if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
            self._note(path)
        elif path not in self.ignored:
            self.ignored.add(path)
            self._reads.pop(f"file {relative(path)}", None)
            texts = (text for one in self._plugins for text in texts_in(one.values))
            if path in (Path(text).expanduser().absolute() for text in texts):
                write_text(note_of_writing(path), str(relative(path)))

    def note_weight_files(self) -> None:
        """Take every such file that the arguments or the code name, also through its folder."""
        for plugin in self._plugins:
            nodes = (node for tree in plugin.trees.values() for node in ast.walk(tree))
            constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
            for path in filter(None, map(path_named, texts_in([plugin.values, constants]))):
                holds_results = RESULTS.resolve().is_relative_to(path.resolve())
                within = (path.glob if holds_results else path.rglob)("*.safetensors")
                for file in within if path.is_dir() else [path] * (path.suffix in OPENED_UNSEEN):
                    self._note(file)

    def _note(self, file: Path) -> None:
        key, is_secret = f"file {relative(file)}", file.name in ("token", ".netrc")
        if key in self._reads or file in self.ignored or is_secret or file.suffix == ".pyc":
            return
        if is_users_file(str(file)) and not str(file).startswith(SYSTEM) and file.is_file():
            self._reads[key] = contents_of(file)

    def _is_by_user(self, innermost: FrameType | None) -> bool:
        """Training images have a checksum, and what a library reads on import is its own affair."""
        is_by_user = False
        for frame in _stack(innermost):
            if any(frame is outer for outer in self._outside):
                break
            module = frame.f_globals.get("__name__", "")
            if is_users_file(frame.f_code.co_filename):
                is_by_user = True
            elif module.startswith("torch.utils.data") or (
                frame.f_code.co_name == "<module>" and not is_by_user
            ):
                return False
            is_by_user |= module.partition(".")[0] in self._homes
        return is_by_user


@contextmanager
def watching(plugins: Sequence[UsersCode], known: Reads | None = None) -> Iterator[ReadRecorder]:
    """Every file that robustlens writes inside records the `reads` so far, as JSON."""
    _install_hook()
    watch = ReadRecorder(plugins, known or {})
    watch.note_weight_files()
    _watches.append(watch)
    try:
        with noting(lambda: {"reads": json.dumps(watch.reads())}):
            yield watch
    finally:
        _watches.remove(watch)


def note_layers(classes: Iterable[type]) -> None:
    for watch in _watches:
        watch.layers |= {kind.__module__ for kind in classes}


def recorded_reads(folder: Path) -> Reads:
    """What the training in `folder` has read so far."""
    reads = read_record(folder / NOTE) or {}
    for file in (folder / name for name in (RESUME_STATE, WEIGHTS) if (folder / name).exists()):
        with suppress(RobustlensError):  # The job that needs a damaged file will say so.
            reads |= json.loads(read_metadata(file).get("reads", "{}"))
    return reads


def note_context(folder: Path, context: str) -> None:
    with suppress(OSError):  # The results may be someone else's.
        write_text(
            folder / NOTE, json.dumps((read_record(folder / NOTE) or {}) | {CONTEXT: context})
        )


def named_by_inputs(model: Model, plugins: Sequence[UsersCode]) -> Model:
    """Give the model another name for as long as its name is that of a training on other inputs.

    A model whose folder records no context is older than such records. It is taken to have the
    present one, so that it keeps its name.
    """

    def renamed(model: Model, difference: object) -> Model:
        return replace(model, code=short_hash(f"{model.code}{difference}".encode()))

    context, trained_in = context_of(plugins), ""
    if any((model.folder / name).exists() for name in (WEIGHTS, RESUME_STATE)):
        if CONTEXT not in (recorded := recorded_reads(model.folder)):
            note_context(model.folder, context)
        trained_in = recorded.get(CONTEXT, context)
    model = model if trained_in == context else renamed(model, context)
    while changed := changes_in(recorded_reads(model.folder), "file"):
        model = renamed(model, changed)
    return model


def changes_in(reads: Reads, kind: str = "") -> Reads:
    """The present state of each input that has changed.

    What is missing cannot be judged, since the results may have been copied without it.
    """
    states = {key: _state_of(key) for key in reads if key.startswith(kind) and key != CONTEXT}
    return {key: state for key, state in states.items() if state and state != reads[key]}


def files_among(reads: Reads) -> list[Path]:
    return [Path(key.removeprefix("file ")) for key in reads if key.startswith("file ")]


def _state_of(key: str) -> str | None:
    kind, _, name = key.partition(" ")
    if kind == "package":
        try:
            return version(name).partition("+")[0]  # A build for another CUDA is the same code.
        except PackageNotFoundError:
            return None
    file = Path(name) if kind == "file" else module_file(name)
    return contents_of(file) if file and file.is_file() else None


def _distributions() -> Any:
    return _distributions_on(tuple(sys.path))


@cache
def _distributions_on(_search_path: tuple[str, ...]) -> Any:
    return packages_distributions()


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


@cache
def _install_hook() -> None:
    """An audit hook cannot be removed, so one serves every watch of the process."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watches and not isinstance(arguments[0], int):
            frame = sys._getframe(1)
            # Hashing a file opens it too.
            if not any(outer.f_globals is globals() for outer in _stack(frame)):
                for watch in list(_watches):
                    watch.on_open(Path(os.fsdecode(arguments[0])).absolute(), arguments[2], frame)

    sys.addaudithook(hook)

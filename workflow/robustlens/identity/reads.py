"""Records the files and packages that a user's code reads as it runs.

A result is stale once any of them changes.
"""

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
    relative,
    texts_in,
    written_marker,
)
from robustlens.identity.sources import is_users_file, module_file, path_named
from robustlens.specs import RESULTS, Model
from robustlens.specs.encoding import short_hash
from robustlens.storage import RESUME_STATE, WEIGHTS, read_metadata, read_record, write_text
from robustlens.storage.provenance import noting

Reads = dict[str, str]  # maps "file PATH", "module NAME" or "package NAME" to a hash or a version

READS_FILE, CONTEXT = "reads.json", "context"  # a file in a model's folder, and one of its keys
# Libraries open files with these suffixes in native code, where Python's audit hook sees nothing.
NATIVE_SUFFIXES = (".safetensors", ".h5", ".hdf5", ".onnx", ".gguf", ".pt", ".pth", ".ckpt")
# These packages are not recorded, since upgrading them makes no built-in network's results stale.
COMMON_PACKAGES = {"torch", "numpy", "safetensors", "robustlens"}
SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/")

_recorders: list["ReadRecorder"] = []


class ReadRecorder:
    """A `ReadRecorder` records each file that is opened while the user's code is on the stack."""

    def __init__(self, plugins: Sequence[UsersCode], known: Reads) -> None:
        self._plugins, self._reads, self._modules_at_start = plugins, dict(known), set(sys.modules)
        self._plugin_packages = {
            plugin.module.partition(".")[0] for plugin in plugins
        } - COMMON_PACKAGES
        self._outer_frames = list(_stack(sys._getframe()))
        # The user's modules have a hash of their own, which ignores their comments.
        self.ignored = {file for plugin in plugins for file in plugin.modules.values() if file}
        self.layers: set[str] = set()  # the modules that a built network's layers come from

    def reads(self) -> Reads:
        """Return the files read so far, and the installed modules and packages that are used."""
        for name in sys.modules.keys() - self._modules_at_start:
            if isinstance(file := getattr(sys.modules[name], "__dict__", {}).get("__file__"), str):
                self._note(Path(file).absolute())
        modules = {name for plugin in self._plugins for name in plugin.modules} | self.layers
        users_modules = {name for plugin in self._plugins for name in plugin.trees}
        plugin_modules = {plugin.module for plugin in self._plugins}
        layers = {name for name in self.layers if name.partition(".")[0] not in COMMON_PACKAGES}
        packages = {name.partition(".")[0] for name in modules - users_modules} - COMMON_PACKAGES
        keys = [f"module {name}" for name in (plugin_modules | layers) - users_modules]
        keys += [f"package {name}" for top in packages for name in _distributions().get(top, ())]
        libraries = {key: state for key in keys if (state := _state_of(key))}
        return dict(sorted((self._reads | libraries).items()))

    def on_open(self, path: Path, flags: int, frame: FrameType | None) -> None:
        """Record a file that the user's code reads, and stop tracking a file that it writes."""
        if not self._is_by_user(frame):
            return
        if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
            self._note(path)
        elif path not in self.ignored:
            self.ignored.add(path)
            self._reads.pop(f"file {relative(path)}", None)
            texts = (text for plugin in self._plugins for text in texts_in(plugin.values))
            if path in (Path(text).expanduser().absolute() for text in texts):
                write_text(written_marker(path), str(relative(path)))

    def note_weight_files(self) -> None:
        """Record the weight files that the arguments or the code name, since no hook sees them.

        A named folder stands for the safetensors files in it. Its sub-folders are searched too,
        unless the folder contains `results/`.
        """
        for plugin in self._plugins:
            nodes = (node for tree in plugin.trees.values() for node in ast.walk(tree))
            constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
            for path in filter(None, map(path_named, texts_in([plugin.values, constants]))):
                holds_results = RESULTS.resolve().is_relative_to(path.resolve())
                within = (path.glob if holds_results else path.rglob)("*.safetensors")
                for file in within if path.is_dir() else [path] * (path.suffix in NATIVE_SUFFIXES):
                    self._note(file)

    def _note(self, file: Path) -> None:
        """Record the file's hash, unless it is ignored, a credential, or not the user's file."""
        key, is_secret = f"file {relative(file)}", file.name in ("token", ".netrc")
        if key in self._reads or file in self.ignored or is_secret or file.suffix == ".pyc":
            return
        if is_users_file(str(file)) and not str(file).startswith(SYSTEM) and file.is_file():
            self._reads[key] = contents_of(file)

    def _is_by_user(self, innermost: FrameType | None) -> bool:
        """Return whether the stack shows that the user's code is opening the file.

        Reads by torch's data loading do not count, since training images have a checksum of their
        own. Neither do the files that a library reads while it is being imported.
        """
        is_by_user = False
        for frame in _stack(innermost):
            if any(frame is outer for outer in self._outer_frames):
                break
            module = frame.f_globals.get("__name__", "")
            if is_users_file(frame.f_code.co_filename):
                is_by_user = True
            elif module.startswith("torch.utils.data") or (
                frame.f_code.co_name == "<module>" and not is_by_user
            ):
                return False
            is_by_user |= module.partition(".")[0] in self._plugin_packages
        return is_by_user


@contextmanager
def recording_reads(
    plugins: Sequence[UsersCode], known: Reads | None = None
) -> Iterator[ReadRecorder]:
    """Record what the plug-ins read within the block, in addition to the `known` reads.

    Every file that robustlens writes within the block stores the reads so far, as JSON under the
    key `reads`.
    """
    _install_hook()
    recorder = ReadRecorder(plugins, known or {})
    recorder.note_weight_files()
    _recorders.append(recorder)
    try:
        with noting(lambda: {"reads": json.dumps(recorder.reads())}):
            yield recorder
    finally:
        _recorders.remove(recorder)


def note_layers(classes: Iterable[type]) -> None:
    """Tell the active recorders which modules define the classes of a network's layers."""
    for recorder in _recorders:
        recorder.layers |= {layer_class.__module__ for layer_class in classes}


def recorded_reads(folder: Path) -> Reads:
    """Return what the training in `folder` has read so far."""
    reads = read_record(folder / READS_FILE) or {}
    for file in (folder / name for name in (RESUME_STATE, WEIGHTS) if (folder / name).exists()):
        with suppress(RobustlensError):  # The job that needs a damaged file will say so.
            reads |= json.loads(read_metadata(file).get("reads", "{}"))
    return reads


def note_context(folder: Path, context: str) -> None:
    """Record the plug-ins' context in a model's folder, if that folder can be written to."""
    with suppress(OSError):  # The results may belong to another user.
        write_text(
            folder / READS_FILE,
            json.dumps((read_record(folder / READS_FILE) or {}) | {CONTEXT: context}),
        )


def named_by_inputs(model: Model, plugins: Sequence[UsersCode]) -> Model:
    """Rename the model until its folder holds no training that was made from other inputs.

    The inputs are the plug-ins' context and the files that the training read. A folder that records
    no context predates such records. It is taken to have the present context, so that its model
    keeps its name.
    """

    def renamed(model: Model, difference: object) -> Model:
        return replace(model, code=short_hash(f"{model.code}{difference}".encode()))

    context, trained_context = context_of(plugins), ""
    if any((model.folder / name).exists() for name in (WEIGHTS, RESUME_STATE)):
        if CONTEXT not in (recorded := recorded_reads(model.folder)):
            note_context(model.folder, context)
        trained_context = recorded.get(CONTEXT, context)
    model = model if trained_context == context else renamed(model, context)
    while changed := changes_in(recorded_reads(model.folder), "file"):
        model = renamed(model, changed)
    return model


def changes_in(reads: Reads, kind: str = "") -> Reads:
    """Return the present hash or version of each input that has changed since it was recorded.

    `kind`, such as "file", restricts the check to that kind of input. A missing input does not
    count as changed, since the results may have been copied without it.
    """
    states = {key: _state_of(key) for key in reads if key.startswith(kind) and key != CONTEXT}
    return {key: state for key, state in states.items() if state and state != reads[key]}


def files_among(reads: Reads) -> list[Path]:
    """Return the paths of the files among the reads."""
    return [Path(key.removeprefix("file ")) for key in reads if key.startswith("file ")]


def _state_of(key: str) -> str | None:
    """Return the present hash or version of an input, or None if the input is missing."""
    kind, _, name = key.partition(" ")
    if kind == "package":
        try:
            return version(name).partition("+")[0]  # A build for another CUDA is the same code.
        except PackageNotFoundError:
            return None
    file = Path(name) if kind == "file" else module_file(name)
    return contents_of(file) if file and file.is_file() else None


def _distributions() -> Any:
    """Return the installed distributions that provide each top-level module."""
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
    """Install one audit hook that serves all recorders, since a hook cannot be removed."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _recorders and not isinstance(arguments[0], int):
            frame = sys._getframe(1)
            # This module opens files to hash them, which must not count as a read.
            if not any(outer.f_globals is globals() for outer in _stack(frame)):
                for recorder in list(_recorders):
                    recorder.on_open(
                        Path(os.fsdecode(arguments[0])).absolute(), arguments[2], frame
                    )

    sys.addaudithook(hook)

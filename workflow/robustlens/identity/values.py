"""Lists and hashes the values that a live object reaches by attributes, closures and globals."""

import dis
import hashlib
import inspect
import math
import random
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustlens.identity.sources import is_users_class, is_users_file, is_users_module
from robustlens.specs.encoding import short_hash

GENERATORS = torch.Generator, np.random.Generator, np.random.RandomState, random.Random
PLAIN = str, bytes, int, float, complex, type(None), Tensor, np.ndarray, np.generic, Path, range
# Objects from these packages only log or coordinate work, so no result depends on their state.
IGNORED_PACKAGES = {
    *("logging", "io", "_io", "os", "threading", "_thread", "multiprocessing", "concurrent"),
    *("tqdm", "tensorboard", "tensorboardX", "wandb", "mlflow", "IPython", "ipykernel"),
    *("_abc", "typing", "_pytest", "weakref"),
}
# torch's own bookkeeping in every `nn.Module`, such as its hooks.
MODULE_PLUMBING = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules"}


def values_in(
    root: Any, skipped: Iterable[Any] = (), longest: float = math.inf
) -> Iterator[tuple[str, Any]]:
    """Yield each value that `root` can reach, with the dotted path that leads to the value.

    The search does not enter a library's code, the `skipped` objects, or a collection of more than
    `longest` items.
    """
    # Holding a value keeps its id from being reused.
    seen = {id(value): value for value in skipped}
    waiting = deque([("", root)])
    while waiting:
        path, value = waiting.popleft()
        if id(value) in seen and not isinstance(value, str | int | float | None):
            continue
        if isinstance(value, Tensor) or not isinstance(value, (*PLAIN, tuple)):
            seen[id(value)] = value
        yield path, value
        if not isinstance(value, (*PLAIN, *GENERATORS)):
            parts = _parts_of(value, longest)
            waiting.extend((f"{path}.{name}".removeprefix("."), part) for name, part in parts)


def fingerprints(root: Any, skipped: Iterable[Any] = ()) -> dict[str, str]:
    """Hash each value that `root` can reach. The hashes are the same in every process."""
    return {
        path: hashlib.sha256(_contents(value)).hexdigest()
        for path, value in values_in(root, skipped)
    }


def fingerprint(root: Any, skipped: Iterable[Any] = ()) -> str:
    """Return one hash of all the values that `root` can reach."""
    return short_hash(repr(sorted(fingerprints(root, skipped).items())).encode())


def _parts_of(value: Any, longest: float) -> Iterator[tuple[Any, Any]]:
    """Yield the name and the value of each thing that `value` refers to directly."""
    if type(value).__module__.partition(".")[0] in IGNORED_PACKAGES:
        return
    if isinstance(value, dict | list | tuple | deque | set | frozenset):
        if len(value) <= longest:
            items = sorted(value, key=_text) if isinstance(value, set | frozenset) else value
            pairs = value.items() if isinstance(value, dict) else enumerate(items)
            yield from ((key if isinstance(key, str) else _text(key), part) for key, part in pairs)
    elif isinstance(value, FunctionType):
        yield from _parts_of_function(value)
    elif isinstance(value, MethodType):
        yield from (("self", value.__self__), ("function", value.__func__))
    elif isinstance(value, partial):
        yield from (("function", value.func), ("arguments", value.args), *value.keywords.items())
    elif isinstance(value, staticmethod | classmethod):
        yield "function", value.__func__
    elif isinstance(value, property):
        yield "function", value.fget
    elif isinstance(value, GeneratorType):
        yield "variables", value.gi_frame and dict(value.gi_frame.f_locals)
    elif isinstance(value, ModuleType | type):
        if is_users_module(value) if isinstance(value, ModuleType) else is_users_class(value):
            yield from ((name, part) for name, part in vars(value).items() if _is_own(name, part))
            yield "bases", getattr(value, "__bases__", ())
    else:
        yield from _attributes(value)


def _attributes(value: Any) -> Iterator[tuple[str, Any]]:
    """Yield an object's attributes and its class. A module's tensors and children count too."""
    attributes = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        slots = (name for name, part in vars(kind).items() if inspect.ismemberdescriptor(part))
        for name in slots if "__slots__" in vars(kind) else ():
            attributes[name] = getattr(value, name, None)
    if isinstance(value, nn.Module):
        attributes = {name: attributes[name] for name in attributes if name not in MODULE_PLUMBING}
        for group in ("_parameters", "_buffers", "_modules"):
            attributes |= dict(attributes.pop(group).items())
    yield from attributes.items()
    yield "class", type(value)


def _parts_of_function(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield the closure, attributes, defaults and globals that a user's function uses.

    Of a library's function, only the callables in its closure are yielded, because it may be a
    decorator's wrapper around the user's function.
    """
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            if is_users_file(function.__code__.co_filename) or callable(cell.cell_contents):
                yield name, cell.cell_contents
    if is_users_file(function.__code__.co_filename):
        yield from vars(function).items()
        yield "defaults", (function.__defaults__, function.__kwdefaults__)
        named = sorted(_globals_named(function.__code__) & function.__globals__.keys())
        yield from ((name, function.__globals__[name]) for name in named)


def _globals_named(code: CodeType) -> set[str]:
    """Return the global names that the code uses, including in its nested functions."""
    names = {
        instruction.argval
        for instruction in dis.get_instructions(code)
        if "GLOBAL" in instruction.opname
    }
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return names.union(*map(_globals_named, inner))


def _is_own(name: str, value: Any) -> bool:
    """Return whether a module or class defines this name itself, and Python did not add it.

    Python adds names in double underscores, so those count only if they are functions.
    """
    return not name.startswith("__") or isinstance(value, FunctionType)


def _contents(value: Any) -> bytes:
    """Return the bytes that the value itself holds, apart from what `_parts_of` yields."""
    if isinstance(value, Tensor):
        flat = value.detach().to_dense().cpu().contiguous().flatten().clone()
        return f"{value.dtype}{value.shape}".encode() + flat.view(torch.uint8).numpy().tobytes()
    if isinstance(value, np.ndarray):
        values = _text(value.tolist()).encode() if value.dtype.hasobject else value.tobytes()
        return f"{value.dtype}{value.shape}".encode() + values
    if isinstance(value, list | tuple | Mapping | deque | set | frozenset):
        return f"{len(value)} items".encode()
    if isinstance(value, FunctionType) and is_users_file(value.__code__.co_filename):
        return repr(_instructions(value.__code__)).encode()
    if isinstance(value, ModuleType | type | FunctionType):
        return str(getattr(value, "__qualname__", value.__name__)).encode()
    is_opaque = (
        hasattr(value, "__dict__") or type(value).__module__.partition(".")[0] in IGNORED_PACKAGES
    )
    if not isinstance(value, PLAIN) and (is_opaque or isinstance(value, (*GENERATORS, MethodType))):
        return type(value).__qualname__.encode()
    return _text(value).encode()


def _instructions(code: CodeType) -> list[Any]:
    """Return a function's bytecode instructions, without their line numbers.

    Bytecode is used because the source may have been edited since the function was loaded.
    """
    instructions = list(dis.get_instructions(code))
    values = [instruction.argval for instruction in instructions]
    described = (
        _instructions(value) if isinstance(value, CodeType) else _constant(value)
        for value in values
    )
    return [
        (instruction.opname, value)
        for instruction, value in zip(instructions, described, strict=True)
    ]


def _constant(value: Any) -> str:
    """Return a constant's `repr`, with sets sorted since their order differs between processes."""
    return repr(sorted(map(repr, value))) if isinstance(value, frozenset) else repr(value)


def _text(value: Any) -> str:
    """Return the value's `repr`, without any memory address, which differs from run to run."""
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))

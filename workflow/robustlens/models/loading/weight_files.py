"""Reads checkpoints from any source, without running any code that they hold."""

import pickle
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.serialization import safe_globals

from robustlens.errors import RobustlensError
from robustlens.models.tensor_files import read_tensors

DEEPEST = 4  # how many levels of nested mappings and lists are searched for a state_dict
# Training frameworks save objects of these types beside the weights. They are not needed, so an
# empty placeholder is unpickled instead of each.
IGNORED = {
    "argparse": ("Namespace",),
    "types": ("SimpleNamespace",),
    "numpy": ("dtype", "ndarray"),
    "numpy.core.multiarray": ("scalar", "_reconstruct"),
    "numpy._core.multiarray": ("scalar", "_reconstruct"),
    "pathlib": ("Path", "PosixPath", "PurePosixPath", "WindowsPath"),
    "pathlib._local": ("Path", "PosixPath", "PurePosixPath", "WindowsPath"),
    "datetime": ("date", "datetime", "timedelta", "timezone"),
    "builtins": ("dict", "float", "frozenset", "int", "list", "range", "slice", "str", "tuple"),
    "typing": ("Any",),
    "omegaconf.base": ("ContainerMetadata", "Metadata"),
    "omegaconf.dictconfig": ("DictConfig",),
    "omegaconf.listconfig": ("ListConfig",),
    "omegaconf.nodes": ("AnyNode", "BooleanNode", "FloatNode", "IntegerNode", "StringNode"),
}
MAPPINGS = (
    "easydict.EasyDict",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
    "yacs.config.CfgNode",
)
CONVERSION = (
    "load it yourself with torch.load(path, weights_only=False), and save the network's "
    "state_dict() alone with torch.save."
)


class NoCheckpointError(RobustlensError):
    """The file is not a complete checkpoint of any kind, so downloading it again may help."""


class _Ignored:
    """Takes the place of an object that is not needed, and discards its pickled state."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


def _stand_ins() -> list[Any]:
    """Return pairs of a harmless substitute and the pickled type that it replaces."""
    return [
        *((_Ignored, f"{module}.{name}") for module, names in IGNORED.items() for name in names),
        *((OrderedDict, name) for name in MAPPINGS),
        (lambda *_: OrderedDict(), "collections.defaultdict"),
    ]


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return a checkpoint's tensors on the CPU, and its metadata if it is a safetensors file."""
    if not path.is_file():
        raise RobustlensError(f"There is no file {path}. Check the path.")
    if path.suffix.lower() == ".safetensors":
        return read_tensors(path)
    try:
        with warnings.catch_warnings(action="ignore"), safe_globals(_stand_ins()):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle raises almost anything
        if _holds_objects(path, error):
            raise RobustlensError(
                f"{path} holds Python objects, and unpickling them could run any code. If you "
                f"trust it, {CONVERSION}"
            ) from error
        raise NoCheckpointError(
            f"{path} is no checkpoint of plain tensors: it may be cut short, or a web page saved "
            "in its place. Download it again."
        ) from error
    candidates = dict(_states_in(content, ""))
    if candidates.get("") and len(candidates[""]) == len(content):
        return candidates[""], {}
    # Metrics and random states are tensors too, so a state_dict must have a name with "weight".
    states = {
        place: tensors
        for place, tensors in candidates.items()
        if any("weight" in name for name in tensors)
    }
    first = next(iter(states.values()), {})
    if not states or not all(are_same(first, state) for state in states.values()):
        held = f"several sets of weights ({', '.join(states)})" if states else "no state_dict"
        raise RobustlensError(f"{path} holds {held}. Save the one that you mean with torch.save.")
    return first, {}


def are_same(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    """Return whether two state dicts have the same names and equal tensors."""
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def _states_in(content: Any, place: str) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """Yield the path and the named tensors of each mapping that is nested in `content`."""
    if isinstance(content, list | tuple) and place.count("/") < DEEPEST:
        for number, part in enumerate(content):
            yield from _states_in(part, f"{place}/{number}".removeprefix("/"))
    elif isinstance(content, Mapping) and place.count("/") < DEEPEST:
        yield (
            place,
            {str(key): value for key, value in content.items() if isinstance(value, Tensor)},
        )
        for key, part in content.items():
            yield from _states_in(part, f"{place}/{key}".removeprefix("/"))


def _holds_objects(path: Path, error: Exception) -> bool:
    """Return whether torch refused an intact file because it holds Python objects.

    The error's type is not enough: a file that is not a pickle raises UnpicklingError too.
    """
    refused = isinstance(error, pickle.UnpicklingError)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            is_torchscript = any(name.endswith("/constants.pkl") for name in archive.namelist())
        return refused or is_torchscript
    with path.open("rb") as file:
        return refused and file.read(1) == pickle.PROTO

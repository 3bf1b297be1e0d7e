"""Others' checkpoints, read without running any code that they hold."""

import pickle
import warnings
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from robustlens.errors import RobustlensError
from robustlens.models.tensor_files import read_tensors

# Left by DataParallel, torch.compile, and training wrappers such as Lightning's.
WRAPPERS = ("module.", "_orig_mod.", "model.", "net.", "network.")
CONVERSION = (
    "load it yourself with torch.load(path, weights_only=False), and save the network's "
    "state_dict() alone with torch.save."
)


def read_weights(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors on the CPU, and the metadata if it is a safetensors file."""
    if not path.is_file():
        raise RobustlensError(f"There is no file {path}. Check the path.")
    if path.suffix.lower() == ".safetensors":
        return read_tensors(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle raises almost anything
        if _holds_objects(path, error):
            raise RobustlensError(
                f"{path} holds Python objects, and unpickling them could run any code. If you "
                f"trust it, {CONVERSION}"
            ) from error
        raise RobustlensError(
            f"{path} is no checkpoint of plain tensors: it may be cut short, or a web page saved "
            "in its place. Download it again."
        ) from error
    if _is_state(content):
        return dict(content), {}
    entries = content.items() if isinstance(content, Mapping) else ()
    states = {str(key): value for key, value in entries if _is_state(value)}
    # Metrics and random states are tensors too.
    states = {key: one for key, one in states.items() if any("weight" in str(name) for name in one)}
    if len(states) != 1:
        held = f"several sets of weights ({', '.join(states)})" if states else "no state_dict"
        raise RobustlensError(f"{path} holds {held}. Save the one that you mean with torch.save.")
    return dict(*states.values()), {}


def unwrapped(weights: Mapping[str, Tensor], expected: Collection[str]) -> dict[str, Tensor]:
    """A prefix goes only if every key has it, and the network itself has none of those keys."""
    for prefix in WRAPPERS if weights.keys().isdisjoint(expected) else ():
        if weights and all(key.startswith(prefix) for key in weights):
            shorter = {key.removeprefix(prefix): tensor for key, tensor in weights.items()}
            return unwrapped(shorter, expected)
    return dict(weights)


def _holds_objects(path: Path, error: Exception) -> bool:
    """Whether torch refused a whole file. What is no pickle at all gets an UnpicklingError too."""
    refused = isinstance(error, pickle.UnpicklingError)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            is_torchscript = any(name.endswith("/constants.pkl") for name in archive.namelist())
        return refused or is_torchscript
    with path.open("rb") as file:
        return refused and file.read(1) == pickle.PROTO


def _is_state(content: Any) -> bool:
    entries = content.values() if isinstance(content, Mapping) else ()
    return bool(entries) and all(isinstance(entry, Tensor) for entry in entries)

"""Networks from stored weights."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.identity.sources import code_name, importing_from_here
from robustlens.models import check_architecture
from robustlens.models.heads.new_last_layer import restore_new_head
from robustlens.models.heads.wrappers import with_stored_head
from robustlens.models.loading import hub
from robustlens.models.loading.factories import build_with, standardising
from robustlens.models.loading.origins import note_origin
from robustlens.models.loading.pretrained import build_pretrained, stated_by
from robustlens.models.loading.robustbench import under_our_names
from robustlens.models.loading.state_dicts import Sorted, sort_out
from robustlens.models.loading.weight_files import read_weights
from robustlens.models.networks.building import build
from robustlens.models.tensor_files import read_tensors
from robustlens.runtime.reading.traits import Traits, set_traits, traits_of
from robustlens.specs.credentials import scrubbed
from robustlens.storage import WEIGHTS

Standardisation = tuple[Sequence[float] | None, Sequence[float] | None]  # the mean and the std


def load_model(
    path: str | Path | None,
    arch: str | None = None,
    *,
    factory: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> nn.Module:
    """Load a network from its files, as `robustlens.load_model` describes."""
    network = as_built(path, arch, factory, arguments or {}, mean, std)[0]
    is_file = path is not None and not hub.is_pretrained(path)
    network = with_stored_head(network, Path(str(path)).expanduser()) if is_file else network
    revision = traits_of(network).revision if hub.is_on_hub(path) else ""
    location = f"{str(path).partition('@')[0]}@{revision}" if revision else path and str(path)
    given = {"arch": arch, "factory": factory, "arguments": arguments, "mean": mean, "std": std}
    listed = "".join(f", {key}={value!r}" for key, value in given.items() if _is_given(value))
    note_origin(network, scrubbed(f"load_model({location!r}{listed})", arguments), location)
    return network.eval()


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, Mapping) and not value)


def as_built(
    path: str | Path | None,
    arch: str | None,
    factory: str | None,
    arguments: Mapping[str, Any],
    mean: Any,
    std: Any,
    seed: int = 0,
    is_final: bool = True,
) -> tuple[nn.Module, Standardisation]:
    """Build it in its own mode, since a layer's `eval` may change its weights.

    Weights that are not final, being yet to be trained, suit any standardisation.
    """
    if arch and factory:
        raise RobustlensError("Give either arch or factory, not both.")
    if not factory and (arguments or path is None):
        raise RobustlensError("Without weights, or with arguments, a model needs a factory.")
    if path is not None and hub.is_pretrained(path):
        if arch or factory:
            raise RobustlensError(f"{path} names its own architecture. Leave arch and factory out.")
        folder = hub.folder_of(path)
        typed = _per_channel("mean", mean), _per_channel("std", std)
        return _pretrained(folder, *hub.name_and_revision(path, folder), typed)
    file = None if path is None else Path(path).expanduser()
    if file and not (arch or factory) and (kept := _kept_beside(file)):
        return _stored_pretrained(file, kept)
    weights, metadata = read_weights(file) if file else ({}, {})
    recorded = json.loads(metadata.get("standardize", "[null, null]"))
    given = _per_channel("mean", mean) or recorded[0], _per_channel("std", std) or recorded[1]
    if factory:
        network = build_with(factory, arguments, seed)
        with importing_from_here():
            stated = stated_by(network, resolve_name(code_name(factory)), arguments)
        if stated:
            set_traits(network, _with_logits(stated.traits))
        if file:
            restore_new_head(network, metadata)
            found = sort_out(weights, network.state_dict(), file)
            given = _standardisation(found.standardisation, given, file)
            _fill(network, found, file, factory)
        if stated and not (any(given) or "standardize" in metadata):
            is_random = not (file or arguments.get("checkpoint_path")) and factory.startswith(
                "timm"
            )
            if is_final and not (stated.is_certain or is_random):
                raise RobustlensError(
                    f"{file or factory} does not have timm's published weights, so how its input "
                    "was standardised is unknown. Give its mean and std: 0 and 1 for none, or "
                    f"timm's {stated.mean} and {stated.std}."
                )
            given = stated.mean, stated.std
        if stated:
            stated.reorder_channels(network)
        return standardising(network, *given), given
    stored = metadata.get("arch")
    if arch and stored and check_architecture(arch) != stored:
        # The forms of WRN have the same tensors, so strict loading would not notice.
        raise RobustlensError(f"{path} holds {stored}, not {arch}. Leave arch out.")
    if not (arch := arch or stored):
        raise RobustlensError(
            f"{path} does not name its architecture. Give an arch such as wrn-28-10, or a factory "
            "such as torchvision.models:resnet18."
        )
    assert file is not None
    return network_from(weights, check_architecture(arch), given, file)


def _pretrained(
    folder: Path, name: str, revision: str, given: Standardisation = (None, None)
) -> tuple[nn.Module, Standardisation]:
    network, stated = build_pretrained(folder, name)
    own = _standardisation({"mean": stated.mean, "std": stated.std}, given, name)
    set_traits(network, _with_logits(replace(stated.traits, name=name, revision=revision)))
    return standardising(network, *own), own


def _with_logits(traits: Traits) -> Traits:
    return replace(traits, logits=f"all {len(traits.classes):,}") if traits.classes else traits


def _kept_beside(file: Path) -> Path | None:
    """The pipeline's copy of the pretrained model that `file`, or its epoch, started from."""
    folder = file.parent.parent if file.parent.name == "epochs" else file.parent
    is_ours = file.name == WEIGHTS or folder != file.parent
    return folder / hub.KEPT if is_ours and (folder / hub.KEPT / hub.CONFIG).exists() else None


def _stored_pretrained(file: Path, kept: Path) -> tuple[nn.Module, Standardisation]:
    """The file has no tensors unless the model was trained further."""
    weights, metadata = read_tensors(file)
    name, _, revision = metadata.get("pretrained", kept.parent.name).partition("@")
    network, standardisation = _pretrained(kept, name, revision)
    if weights:
        restore_new_head(network, metadata)
        _fill(network, sort_out(weights, network.state_dict(), file), file, name)
    return network, standardisation


def network_from(
    weights: Mapping[str, Tensor], arch: str, given: Standardisation, file: Path
) -> tuple[nn.Module, Standardisation]:
    def shapes_of(classes: int) -> nn.Module:
        """It takes no memory, so a mistyped width is refused before it can fill any."""
        with torch.device("meta"):
            return build(arch, classes)

    expected = shapes_of(10).state_dict()
    found = sort_out(weights, expected, file, partial(under_our_names, arch=arch))
    last = [name for name, tensor in expected.items() if tensor.ndim == 2][-1]
    classes = len(found.weights[last]) if last in found.weights else 10
    _fitting(shapes_of(classes), found, file, arch)
    given = _standardisation(found.standardisation, given, file)
    with torch.random.fork_rng([]):
        network = build(arch, classes, *given)
    _fill(network, found, file, arch)
    return network.eval(), given


def _standardisation(
    own: Mapping[str, Sequence[float]], given: Standardisation, file: Path | str
) -> Standardisation:
    """What the checkpoint's own wrapper applied holds, and what the user gives must agree."""
    stored = own.get("mean"), own.get("std")
    for name, theirs, users in zip(("mean", "std"), stored, given, strict=True):
        if theirs and users and not np.allclose(theirs, users, atol=1e-3):
            listed = ", ".join(f"{value:.4g}" for value in theirs)
            raise RobustlensError(f"{file} has a {name} of its own ({listed}). Leave {name} out.")
    return stored[0] or given[0], stored[1] or given[1]


def _per_channel(name: str, given: Any) -> list[float] | None:
    if given is None:
        return None
    values: list[float] = torch.as_tensor(given, dtype=torch.float64).flatten().tolist()
    if len(values) not in (1, 3) or not all(0 <= value <= 1 for value in values):
        raise RobustlensError(f"{name} must be one number or three, for pixels in [0, 1]: {given}.")
    if name == "std" and not all(values):
        raise RobustlensError("std must be above 0.")
    return values


def _fill(network: nn.Module, found: Sorted, file: Path, builder: str) -> None:
    network.load_state_dict(_fitting(network, found, file, builder))


def _fitting(network: nn.Module, found: Sorted, file: Path, builder: str) -> dict[str, Tensor]:
    """Every tensor must be present and of its shape, and none left over."""
    expected, weights = network.state_dict(keep_vars=True), dict(found.weights)
    # safetensors keeps a tied tensor once, and older files lack batch norm's unread step counter.
    given = {id(expected[key]): tensor for key, tensor in weights.items() if key in expected}
    for key, tensor in expected.items():
        if id(tensor) in given or key.endswith("batches_tracked"):
            weights.setdefault(key, given.get(id(tensor), tensor))
    faults: dict[str, Collection[str]] = {
        "missing": expected.keys() - weights.keys(),
        "unexpected": found.others.keys(),
        "of another shape": {
            f"{key} is {tuple(weights[key].shape)}, not {tuple(expected[key].shape)}"
            for key in expected.keys() & weights.keys()
            if weights[key].shape != expected[key].shape
        },
    }
    if told := [
        f"{len(keys)} {fault} ({', '.join(sorted(keys)[:5])})"
        for fault, keys in faults.items()
        if keys
    ]:
        raise RobustlensError(
            f"{file} does not fit {builder}. Tensors: {'; '.join(told)}. Check the architecture."
        )
    return weights

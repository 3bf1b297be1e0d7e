"""Builds a network and loads its stored weights and input standardisation."""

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
from robustlens.models.loading.pretrained import build_pretrained, library_info_of
from robustlens.models.loading.robustbench import under_our_names
from robustlens.models.loading.state_dicts import SplitState, split_state_dict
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
    network = build_and_load(path, arch, factory, arguments or {}, mean, std)[0]
    is_file = path is not None and not hub.is_pretrained(path)
    network = with_stored_head(network, Path(str(path)).expanduser()) if is_file else network
    revision = traits_of(network).revision if hub.is_on_hub(path) else ""
    location = f"{str(path).partition('@')[0]}@{revision}" if revision else path and str(path)
    options = {"arch": arch, "factory": factory, "arguments": arguments, "mean": mean, "std": std}
    listed = "".join(f", {key}={value!r}" for key, value in options.items() if _is_given(value))
    note_origin(network, scrubbed(f"load_model({location!r}{listed})", arguments), location)
    return network.eval()


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, Mapping) and not value)


def build_and_load(
    path: str | Path | None,
    arch: str | None,
    factory: str | None,
    arguments: Mapping[str, Any],
    mean: Any,
    std: Any,
    seed: int = 0,
    is_final: bool = True,
) -> tuple[nn.Module, Standardisation]:
    """Build a network and load its weights, and return it with the mean and std of its input.

    The network stays in the mode in which it was built, because a layer's `eval` may change its
    weights. `seed` sets a factory's initial weights. Pass `is_final=False` if the weights are yet
    to be trained: any standardisation then suits them, so an uncertain standardisation is not
    refused.
    """
    if arch and factory:
        raise RobustlensError("Give either arch or factory, not both.")
    if not factory and (arguments or path is None):
        raise RobustlensError("Without weights, or with arguments, a model needs a factory.")
    if path is not None and hub.is_pretrained(path):
        if arch or factory:
            raise RobustlensError(f"{path} names its own architecture. Leave arch and factory out.")
        folder = hub.folder_of(path)
        users_standardisation = _per_channel("mean", mean), _per_channel("std", std)
        return _load_pretrained(folder, *hub.name_and_revision(path, folder), users_standardisation)
    file = None if path is None else Path(path).expanduser()
    if file and not (arch or factory) and (copy_folder := _pretrained_copy_for(file)):
        return _load_imported_pretrained(file, copy_folder)
    weights, metadata = read_weights(file) if file else ({}, {})
    recorded = json.loads(metadata.get("standardize", "[null, null]"))
    standardisation = (
        _per_channel("mean", mean) or recorded[0],
        _per_channel("std", std) or recorded[1],
    )
    if factory:
        network = build_with(factory, arguments, seed)
        with importing_from_here():
            info = library_info_of(network, resolve_name(code_name(factory)), arguments)
        if info:
            set_traits(network, _with_logits(info.traits))
        if file:
            restore_new_head(network, metadata)
            state = split_state_dict(weights, network.state_dict(), file)
            standardisation = _merged_standardisation(state.standardisation, standardisation, file)
            _load_weights(network, state, file, factory)
        if info and not (any(standardisation) or "standardize" in metadata):
            is_random = not (file or arguments.get("checkpoint_path")) and factory.startswith(
                "timm"
            )
            if is_final and not (info.is_certain or is_random):
                raise RobustlensError(
                    f"{file or factory} does not have timm's published weights, so how its input "
                    "was standardised is unknown. Give its mean and std: 0 and 1 for none, or "
                    f"timm's {info.mean} and {info.std}."
                )
            standardisation = info.mean, info.std
        if info:
            info.reorder_channels(network)
        return standardising(network, *standardisation), standardisation
    stored_arch = metadata.get("arch")
    if arch and stored_arch and check_architecture(arch) != stored_arch:
        # The WRN variants have the same tensors, so strict loading would not notice a mix-up.
        raise RobustlensError(f"{path} holds {stored_arch}, not {arch}. Leave arch out.")
    if not (arch := arch or stored_arch):
        raise RobustlensError(
            f"{path} does not name its architecture. Give an arch such as wrn-28-10, or a factory "
            "such as torchvision.models:resnet18."
        )
    assert file is not None
    return network_from_weights(weights, check_architecture(arch), standardisation, file)


def _load_pretrained(
    folder: Path, name: str, revision: str, requested: Standardisation = (None, None)
) -> tuple[nn.Module, Standardisation]:
    """Load the pretrained model in `folder`, with the standardisation that its library states."""
    network, info = build_pretrained(folder, name)
    standardisation = _merged_standardisation({"mean": info.mean, "std": info.std}, requested, name)
    set_traits(network, _with_logits(replace(info.traits, name=name, revision=revision)))
    return standardising(network, *standardisation), standardisation


def _with_logits(traits: Traits) -> Traits:
    """Record in the traits that all of the model's logits compete, if its classes are known."""
    return replace(traits, logits=f"all {len(traits.classes):,}") if traits.classes else traits


def _pretrained_copy_for(file: Path) -> Path | None:
    """Return the folder of the pretrained model that the weights in `file` started from, if any.

    The pipeline keeps a copy of that model in the results. `file` may be the final weights, or the
    snapshot of an epoch.
    """
    folder = file.parent.parent if file.parent.name == "epochs" else file.parent
    is_result = file.name == WEIGHTS or folder != file.parent
    return (
        folder / hub.COPY_FOLDER
        if is_result and (folder / hub.COPY_FOLDER / hub.CONFIG).exists()
        else None
    )


def _load_imported_pretrained(file: Path, copy_folder: Path) -> tuple[nn.Module, Standardisation]:
    """Load the pipeline's copy of a pretrained model, and then any weights in `file`.

    The file has no tensors unless the model was trained further.
    """
    weights, metadata = read_tensors(file)
    name, _, revision = metadata.get("pretrained", copy_folder.parent.name).partition("@")
    network, standardisation = _load_pretrained(copy_folder, name, revision)
    if weights:
        restore_new_head(network, metadata)
        _load_weights(network, split_state_dict(weights, network.state_dict(), file), file, name)
    return network, standardisation


def network_from_weights(
    weights: Mapping[str, Tensor], arch: str, standardisation: Standardisation, file: Path
) -> tuple[nn.Module, Standardisation]:
    """Build the architecture `arch` with `weights`, and return it with its mean and std.

    The number of classes is read from the last layer's weights. `file` is named in error messages.
    """

    def shapes_of(classes: int) -> nn.Module:
        """Build on the meta device, so that a mistyped width is refused before it fills memory."""
        with torch.device("meta"):
            return build(arch, classes)

    expected = shapes_of(10).state_dict()
    state = split_state_dict(weights, expected, file, partial(under_our_names, arch=arch))
    last_layer = [name for name, tensor in expected.items() if tensor.ndim == 2][-1]
    classes = len(state.weights[last_layer]) if last_layer in state.weights else 10
    _checked_weights(shapes_of(classes), state, file, arch)
    standardisation = _merged_standardisation(state.standardisation, standardisation, file)
    with torch.random.fork_rng([]):
        network = build(arch, classes, *standardisation)
    _load_weights(network, state, file, arch)
    return network.eval(), standardisation


def _merged_standardisation(
    own: Mapping[str, Sequence[float]], requested: Standardisation, file: Path | str
) -> Standardisation:
    """Return the mean and std that came with the weights, or else those that the user gave.

    If there are both, they must agree.
    """
    stored = own.get("mean"), own.get("std")
    for name, saved, wanted in zip(("mean", "std"), stored, requested, strict=True):
        if saved and wanted and not np.allclose(saved, wanted, atol=1e-3):
            listed = ", ".join(f"{value:.4g}" for value in saved)
            raise RobustlensError(f"{file} has a {name} of its own ({listed}). Leave {name} out.")
    return stored[0] or requested[0], stored[1] or requested[1]


def _per_channel(name: str, numbers: Any) -> list[float] | None:
    """Validate the user's mean or std, and return it as a list of one or three numbers."""
    if numbers is None:
        return None
    values: list[float] = torch.as_tensor(numbers, dtype=torch.float64).flatten().tolist()
    if len(values) not in (1, 3) or not all(0 <= value <= 1 for value in values):
        raise RobustlensError(
            f"{name} must be one number or three, for pixels in [0, 1]: {numbers}."
        )
    if name == "std" and not all(values):
        raise RobustlensError("std must be above 0.")
    return values


def _load_weights(network: nn.Module, loaded: SplitState, file: Path, builder: str) -> None:
    network.load_state_dict(_checked_weights(network, loaded, file, builder))


def _checked_weights(
    network: nn.Module, loaded: SplitState, file: Path, builder: str
) -> dict[str, Tensor]:
    """Return the state dict to load, after checking that it fits the network.

    Every tensor must be present and have the expected shape, and no tensor may be left over.
    """
    expected, weights = network.state_dict(keep_vars=True), dict(loaded.weights)
    # Two absences are harmless: safetensors stores a tied tensor only once, and older files lack
    # batch norm's step counter, which is not read.
    stored_by_id = {id(expected[key]): tensor for key, tensor in weights.items() if key in expected}
    for key, tensor in expected.items():
        if id(tensor) in stored_by_id or key.endswith("batches_tracked"):
            weights.setdefault(key, stored_by_id.get(id(tensor), tensor))
    faults: dict[str, Collection[str]] = {
        "missing": expected.keys() - weights.keys(),
        "unexpected": loaded.others.keys(),
        "of another shape": {
            f"{key} is {tuple(weights[key].shape)}, not {tuple(expected[key].shape)}"
            for key in expected.keys() & weights.keys()
            if weights[key].shape != expected[key].shape
        },
    }
    if reasons := [
        f"{len(keys)} {fault} ({', '.join(sorted(keys)[:5])})"
        for fault, keys in faults.items()
        if keys
    ]:
        raise RobustlensError(
            f"{file} does not fit {builder}. Tensors: {'; '.join(reasons)}. Check the architecture."
        )
    return weights

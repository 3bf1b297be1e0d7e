"""Networks from stored weights."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.models import check_architecture
from robustlens.models.architectures import build
from robustlens.models.factories import build_with
from robustlens.models.robustbench import under_our_names
from robustlens.models.weight_files import read_weights, unwrapped


def load_model(
    path: str | Path | None,
    arch: str | None = None,
    *,
    factory: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> nn.Module:
    """The network in a safetensors or PyTorch file, on the CPU and in evaluation mode.

    It is built as `arch`, such as "wrn-16-1", or by calling `factory`, "module:function", with
    `arguments`. Weights that robustlens trained need neither. Without `path`, the network keeps
    the weights that its factory gave it. With `mean` and `std` it standardises its input.
    """
    if arch and factory:
        raise RobustlensError("Give either arch or factory, not both.")
    if not factory and (arguments or path is None):
        raise RobustlensError("Without weights, or with arguments, a model needs a factory.")
    file = None if path is None else Path(path).expanduser()
    weights, metadata = read_weights(file) if file else ({}, {})
    mean, std = standardisation(metadata, mean, std)
    if factory:
        network = build_with(factory, arguments or {}, mean, std)
        return _fill(network, weights, file, factory) if file else network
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
    return network_from(weights, check_architecture(arch), mean, std, file)


def network_from(
    weights: Mapping[str, Tensor],
    arch: str,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    origin: Path,
) -> nn.Module:
    weights = under_our_names(unwrapped(weights, ()), arch)
    classes = len(weights["fc.weight"]) if "fc.weight" in weights else 10
    with torch.random.fork_rng([]):
        network = build(arch, classes, mean, std)
    return _fill(network, weights, origin, arch)


def standardisation(metadata: Mapping[str, str], mean: Any, std: Any) -> list[list[float] | None]:
    """The mean and the std: each as given, or else as the file records it."""
    stored = json.loads(metadata.get("standardize", "[null, null]"))
    return [_per_channel("mean", mean) or stored[0], _per_channel("std", std) or stored[1]]


def _per_channel(name: str, given: Any) -> list[float] | None:
    if given is None:
        return None
    values: list[float] = torch.as_tensor(given, dtype=torch.float64).flatten().tolist()
    if len(values) not in (1, 3) or not all(0 <= value <= 1 for value in values):
        raise RobustlensError(f"{name} must be one number or three, for pixels in [0, 1]: {given}.")
    if name == "std" and not all(values):
        raise RobustlensError("std must be above 0.")
    return values


def _fill(network: nn.Module, weights: Mapping[str, Tensor], file: Path, builder: str) -> nn.Module:
    """Load strictly: every tensor must be present and of its shape, and none left over."""
    expected = network.state_dict(keep_vars=True)
    weights = unwrapped(weights, expected)
    # safetensors keeps a tied tensor once, and older files lack batch norm's unread step counter.
    given = {id(expected[key]): tensor for key, tensor in weights.items() if key in expected}
    for key, tensor in expected.items():
        if id(tensor) in given or key.endswith("batches_tracked"):
            weights.setdefault(key, given.get(id(tensor), tensor))
    faults = {
        "missing": expected.keys() - weights.keys(),
        "unexpected": weights.keys() - expected.keys(),
        "of another shape": {
            f"{key} is {tuple(weights[key].shape)}, not {tuple(expected[key].shape)}"
            for key in expected.keys() & weights.keys()
            if weights[key].shape != expected[key].shape
        },
    }
    if found := [
        f"{len(keys)} {fault} ({', '.join(sorted(keys)[:5])})"
        for fault, keys in faults.items()
        if keys
    ]:
        raise RobustlensError(
            f"{file} does not fit {builder}. Tensors: {'; '.join(found)}. Check the architecture."
        )
    network.load_state_dict(weights)
    return network.eval()

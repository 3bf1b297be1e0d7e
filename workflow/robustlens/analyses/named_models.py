"""Loads a network from a file, from a model hub, or by its name on RobustBench."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from robustlens.errors import RobustlensError
from robustlens.models.loading import checkpoints, robustbench
from robustlens.models.loading.origins import note_origin
from robustlens.settings.loading import load_settings, shipped

MODEL_FOLDER = Path("models")  # where RobustBench's own package keeps its downloads


def load_model(
    path: str | Path | None,
    arch: str | None = None,
    *,
    factory: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
) -> nn.Module:
    """Load a network, on the CPU and in evaluation mode.

    `path` may be "hf://OWNER/NAME", a folder that timm or transformers saved, or the name of a
    RobustBench model in config/robustbench.yaml. These need no other argument.

    `path` may also be a safetensors or PyTorch file. The network for its weights is built as
    `arch`, such as "wrn-16-1", or by calling `factory`, "module:function", with `arguments`.
    Weights that robustlens trained need neither `arch` nor `factory`. If `path` is None, the
    network keeps the weights that its factory gave it.

    With `mean` and `std`, the network standardises its input.
    """
    name = str(path)
    if name not in shipped("robustbench")["robustbench"]["models"] or Path(name).exists():
        return checkpoints.load_model(
            path, arch, factory=factory, arguments=arguments, mean=mean, std=std
        )
    if any(option is not None for option in (arch, factory, mean, std)) or arguments:
        raise RobustlensError(f"RobustBench's {name} is built as published. Give its name alone.")
    entry = load_settings().robustbench.models[name]
    file = robustbench.obtain(name, entry.threat, entry.drive_id, [MODEL_FOLDER], MODEL_FOLDER)
    weights = robustbench.read_checkpoint(file)
    network, _ = checkpoints.network_from_weights(
        weights, entry.arch, (entry.mean, entry.std), file
    )
    note_origin(network, f"load_model({name!r})", file)
    return network

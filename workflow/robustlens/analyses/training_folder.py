"""Guards the folder of `robustlens.train`, so that one training is never mistaken for another."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from robustlens.errors import RobustlensError
from robustlens.identity.reads import changes_in, recorded_reads, recording_reads
from robustlens.identity.sources import is_users_class
from robustlens.identity.values import fingerprint
from robustlens.models.tensor_files import read_tensors
from robustlens.storage import (
    LOSS_STATE,
    METRICS_TABLE,
    RESUME_STATE,
    WEIGHTS,
    read_metadata,
    snapshot_path,
)
from robustlens.storage.provenance import noting

Origin = dict[str, str]  # a hash of each input of a training that its spec cannot describe
START = "starting weights"
UNSEEDED_ADVICE = (
    " If the same script built it, that script draws other weights in each run. Call "
    "torch.manual_seed before it builds anything. To go on with this training, first load "
    "{} into the model."
)

# For each folder, the origin of this process's last training there, and the same hashes as they
# were when that training ended.
_trainings: dict[Path, tuple[Origin, Origin]] = {}


def origin_of(model: nn.Module, objects: Mapping[str, Any]) -> Origin:
    """Hash the model's layers, frozen parts and starting weights, and each of `objects`.

    `objects` holds the user's loss, attack and schedule, by name.
    """
    modules = list(model.modules())
    tensors = *model.parameters(), *model.buffers()
    frozen = [name for name, weight in model.named_parameters() if not weight.requires_grad]
    layers = [repr(model), *map(_own_settings, modules)]
    return {name: fingerprint(value, (*modules, *tensors)) for name, value in objects.items()} | {
        "layers": fingerprint(layers, (*modules, *tensors)),
        "frozen parts": fingerprint([frozen, [module.training for module in modules]]),
        START: fingerprint(dict(sorted(model.state_dict().items()))),
    }


@contextmanager
def claimed(
    folder: Path, model: nn.Module, objects: Mapping[str, Any], validation: str
) -> Iterator[None]:
    """Refuse a folder that holds another training, and record this training's origin in its files.

    The origin is recorded in the files that are written within this context. `validation` is the
    checksum of the validation images.

    Training changes the model and the loss in place. So a repeated call in the same process counts
    as the same training, if it passes the model and the loss as the last call left them.
    """
    origin = origin_of(model, objects)
    at_start, at_end = _trainings.get(folder.resolve(), ({}, {}))
    origin = {
        key: at_start[key] if at_end.get(key) == digest else digest
        for key, digest in origin.items()
    }
    origin["validation images"] = validation
    _check_holds_no_other(folder, origin)
    try:
        with (
            recording_reads([], recorded_reads(folder)),
            noting(lambda: {"origin": json.dumps(origin)}),
        ):
            yield
    finally:
        _trainings[folder.resolve()] = origin, origin_of(model, objects)


def _check_holds_no_other(folder: Path, origin: Origin) -> None:
    """Raise an error if the folder holds a training of another origin, or files to overwrite."""
    start = snapshot_path(folder, 0)
    stored = [file for name in (WEIGHTS, RESUME_STATE) if (file := folder / name).exists()]
    if not stored:
        for file in (folder / name for name in (METRICS_TABLE, LOSS_STATE)):
            if file.exists() and not start.exists():
                raise RobustlensError(f"Training would overwrite {file}. Choose another folder.")
        return
    recorded = json.loads(read_metadata(stored[0]).get("origin", "{}"))
    if START not in recorded and start.exists():
        recorded[START] = fingerprint(dict(sorted(read_tensors(start)[0].items())))
    differing = [key for key in origin if recorded.get(key, origin[key]) != origin[key]]
    if differing := differing + list(changes_in(recorded_reads(folder), "file")):
        advice = UNSEEDED_ADVICE.format(start) if differing == [START] else ""
        raise RobustlensError(
            f"{folder} holds another training, which differs in its {' and '.join(differing)}. "
            f"Choose another folder.{advice}"
        )


def _own_settings(module: nn.Module) -> list[Any]:
    """Return what a layer's `repr` omits: its hooks, and a user's class and its settings."""
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    if not is_users_class(type(module)):
        return hooks
    settings = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, int | float | str | tuple) or callable(value)
    }
    return [*hooks, type(module), settings]

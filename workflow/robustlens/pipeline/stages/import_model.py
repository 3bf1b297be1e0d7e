"""Imports a model that was not trained here: a user's own, or one from RobustBench."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from robustlens.datasets.batching import ImageSource
from robustlens.datasets.images import read_images
from robustlens.errors import RobustlensError
from robustlens.evaluation.accuracy import outcomes
from robustlens.evaluation.probing import fit_probe
from robustlens.identity.code import UsersCode
from robustlens.identity.reads import recording_reads
from robustlens.models.heads.wrappers import HEAD, Restricted
from robustlens.models.heads.zero_shot import zero_shot_head
from robustlens.models.loading import hub
from robustlens.models.loading.checkpoints import build_and_load, network_from_weights
from robustlens.models.loading.robustbench import read_checkpoint
from robustlens.models.tensor_files import write_tensors
from robustlens.pipeline.stages.download_checkpoint import obtain
from robustlens.pipeline.stages.networks import arguments_of
from robustlens.runtime.hardware.devices import best_device, channels_last, to_float_images
from robustlens.runtime.progress import Progress
from robustlens.runtime.reading.classifier import classifying
from robustlens.runtime.reading.inputs import check_takes
from robustlens.specs import ImportedModel, OwnModel
from robustlens.storage import WEIGHTS, open_hdf5, stamp, write_receipt

# In percentage points. Other hardware flips a few of the 10,000 predictions, while a wrongly built
# network flips far more.
TOLERANCE = 0.1

Imported = tuple[nn.Module, dict[str, str]]  # a network, and the metadata to store with it


def run(spec: ImportedModel | OwnModel, data_dir: Path | None) -> None:
    """Load and check the network, and store its weights and any new head in our own format."""
    receipt: dict[str, Any] = {}
    if isinstance(spec, OwnModel) and spec.factory:
        with recording_reads([UsersCode(spec.factory, spec.arguments)]) as watch:
            network, facts = _load_own(spec)
        receipt["reads"] = watch.reads()
    else:
        network, facts = (
            _load_own(spec) if isinstance(spec, OwnModel) else _load_published(spec, data_dir)
        )
    metadata = stamp(spec.to_json()) | {"standardize": json.dumps([spec.mean, spec.std])} | facts
    # The tensors are copied, since safetensors refuses tied weights.
    weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    if isinstance(spec, OwnModel) and spec.origin:
        # A pretrained model is kept in its library's own files. A later version of the library may
        # rename the weights, and will then convert its own files but not ours.
        hub.keep_copy(Path(spec.location), spec.folder)
        weights, receipt["identity"] = {}, spec.digest
    if isinstance(spec, OwnModel) and spec.head:
        write_tensors(spec.folder / HEAD, _head_of(spec, network), stamp(spec.to_json()))
    write_tensors(spec.folder / WEIGHTS, weights, metadata)
    write_receipt(spec.path, spec.to_json(), **receipt)


def _load_own(spec: OwnModel) -> Imported:
    """Load a user's network, and check that it accepts the dataset's images."""
    path = Path(spec.location) if spec.location else None
    if path and hub.contents_of(path) != spec.contents:
        raise RobustlensError(f"{path} changed while this job was waiting. Run Snakemake again.")
    facts = (
        {"pretrained": spec.origin} if spec.origin else {} if spec.factory else {"arch": spec.arch}
    )
    network, standardisation = build_and_load(
        path, facts.get("arch"), spec.factory, arguments_of(spec), spec.mean, spec.std
    )
    pixels = read_images(spec.dataset.path, "test", 2).pixels[:]
    check_takes(network, to_float_images(torch.from_numpy(pixels)), spec.name)
    return network, facts | {"standardize": json.dumps(standardisation)}


def _head_of(spec: OwnModel, network: nn.Module) -> dict[str, Tensor]:
    """Return the tensors of the spec's head: zero-shot, a linear probe, or a subset of outputs."""
    network.to(best_device())
    data = read_images(spec.dataset.path, "train" if spec.head == "linear" else "test")
    if spec.head == "zero-shot":
        head = zero_shot_head(spec.location, data.classes, spec.prompts)
        return head | {"is_zero_shot": torch.tensor(True)}
    if spec.head == "linear":
        progress = Progress(f"The probe of {spec.name}", len(data.ids))
        return fit_probe(network, ImageSource.of(data), progress.advance, len(data.classes))
    if data.mismatch:
        raise RobustlensError(data.mismatch)
    with (
        classifying(network, ImageSource.of(data).first(), [0]) as task,
        open_hdf5(spec.dataset.path) as file,
    ):
        return Restricted(network, torch.as_tensor(file.attrs["outputs"]), task.reader).stored()


def _load_published(spec: ImportedModel, data_dir: Path | None) -> Imported:
    """Load a RobustBench network, and check that it reaches its published clean accuracy."""
    path = obtain(spec.checkpoint, data_dir)
    network, _ = network_from_weights(read_checkpoint(path), spec.arch, (spec.mean, spec.std), path)
    test = read_images(spec.dataset.path, "test")
    outcome = outcomes(channels_last(network, best_device()), ImageSource.of(test), None)
    accuracy = 100 * float((outcome["clean_prediction"] == test.labels).mean())
    if abs(accuracy - spec.clean_accuracy) > TOLERANCE + 1e-9:
        raise RobustlensError(
            f"{path} classifies {accuracy:.2f}% of the test images correctly, but {spec.key} is "
            f"published at {spec.clean_accuracy:.2f}%. Replace the file, or check its arch, mean "
            "and std under robustbench.models."
        )
    return network, {"arch": spec.arch, "clean_accuracy": f"{accuracy:.2f}"}

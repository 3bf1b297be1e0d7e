"""Loads and checks the network that a spec describes, for the stages that measure it."""

import sys
from pathlib import Path
from typing import Any

from torch import nn

from robustlens.datasets.batching import ImageSource
from robustlens.datasets.images import Images
from robustlens.errors import RobustlensError
from robustlens.identity.code import UsersCode, check_unedited
from robustlens.models import OWN
from robustlens.models.loading.checkpoints import load_model
from robustlens.pipeline.staleness.revisions import code_key
from robustlens.runtime.hardware.devices import best_device, channels_last
from robustlens.runtime.reading.checks import check_class_count
from robustlens.runtime.reading.classifier import count_classes
from robustlens.specs import Model, Network, OwnModel, Result
from robustlens.specs.arguments import from_text
from robustlens.specs.credentials import revealed
from robustlens.specs.encoding import short_hash
from robustlens.storage import snapshot_path


def load_network(spec: Network, epoch: int | None = None) -> nn.Module:
    """Load a network onto this job's device, with its final weights or those of `epoch`."""
    weights = snapshot_path(spec.folder, epoch)
    if isinstance(spec, OwnModel) and spec.factory:
        network = load_model(weights, factory=spec.factory, arguments=arguments_of(spec))
        return network.to(best_device())
    if isinstance(spec, Model) and (start := spec.start) and start.factory:
        if (code := UsersCode(start.factory)).module not in sys.modules:
            check_unedited(code.name, start.code, code.definition)
        arguments = revealed(from_text(start.arguments))
        return load_model(weights, factory=start.factory, arguments=arguments).to(best_device())
    if spec.arch == OWN:  # A pretrained model's files lie beside the weights.
        return load_model(weights).to(best_device())
    return channels_last(load_model(weights), best_device())


def arguments_of(spec: OwnModel) -> dict[str, Any]:
    """Return the arguments for the factory of a user's model.

    If the factory is not imported yet, first check that its code is what the run was planned for.
    """
    if spec.factory and (code := UsersCode(spec.factory, spec.arguments)).module not in sys.modules:
        check_unedited(code.name, spec.code, code.whole)
    return dict(revealed(from_text(spec.arguments)))


def checked_class_count(spec: Network, network: nn.Module, data: Images) -> int:
    """Return the network's number of classes, after checking it against the dataset.

    The two must agree, unless the user has mapped the dataset's classes to the network's outputs.
    """
    classes = count_classes(network, ImageSource.of(data).first())
    # A mismatch does not matter for a model that was trained here, which got a new last layer.
    if data.mismatch and not isinstance(spec, Model):
        raise RobustlensError(data.mismatch)
    if not spec.dataset.own or spec.dataset.own.complete:
        # A built-in dataset has no `classes` setting, so it needs another remedy.
        remedy = "If its first outputs are these classes, give the model `restrict: true`."
        check_class_count(len(data.classes), classes, "" if spec.dataset.own else remedy)
    return classes


def resume_key(result: Result, weights: Path, data: Images) -> str:
    """Return a hash of the code, images and weights, under which unfinished work is saved.

    A job thus never resumes from work that was done with other code, images or weights.
    """
    return short_hash(f"{code_key(result)}{data.checksum}".encode() + weights.read_bytes())

"""Builds or loads the network that a training starts from."""

import json
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.models import OWN
from robustlens.models.heads.new_last_layer import give_new_head
from robustlens.models.loading.checkpoints import build_and_load
from robustlens.models.loading.hub import contents_of
from robustlens.models.networks.building import build
from robustlens.runtime.reading.checks import check_class_count
from robustlens.runtime.reading.classifier import count_classes
from robustlens.runtime.reading.traits import traits_of
from robustlens.specs import Model, Start
from robustlens.specs.arguments import from_text
from robustlens.specs.credentials import revealed
from robustlens.storage import WEIGHTS


def starting_network(spec: Model, classes: int) -> tuple[nn.Module, dict[str, str]]:
    """Build the network, and return it with the metadata to store beside its weights.

    Weights that no checkpoint sets are drawn from torch's global generator, so seed that first.
    """
    start = spec.start or Start()
    path = Path(start.location) if start.location else None
    if path and contents_of(path) != start.contents:
        raise RobustlensError(f"{path} changed while this job was waiting. Run Snakemake again.")
    path = spec.parent.folder / WEIGHTS if spec.parent else path
    if path or start.factory:
        arch = None if spec.arch == OWN else spec.arch
        arguments = revealed(from_text(start.arguments))
        network, standardisation = build_and_load(
            path,
            arch,
            start.factory,
            arguments,
            start.mean,
            start.std,
            torch.initial_seed(),
            is_final=False,
        )
    else:
        network = build(spec.arch, classes, start.mean, start.std)
        standardisation = start.mean, start.std
    facts = {} if spec.arch == OWN else {"arch": spec.arch}
    return network, facts | {"standardize": json.dumps(standardisation)}


def with_head_for(
    spec: Model, network: nn.Module, examples: Tensor, classes: Sequence[str], mismatch: str
) -> dict[str, str]:
    """Give a pretrained network a new last layer, unless it has the dataset's classes already.

    `mismatch` says why the dataset's class names differ from the network's, and is empty if they
    agree. Returns the metadata to store beside the weights.
    """
    traits, own_dataset = traits_of(network), spec.dataset.own
    is_pretrained = (
        traits.is_classifier or traits.is_encoder or (spec.start and spec.start.location)
    )
    outputs = 0 if traits.is_encoder else count_classes(network, examples)
    # The user may have given each class one of the network's outputs.
    fits = (
        outputs
        and not mismatch
        and (outputs == len(classes) or (own_dataset and not own_dataset.complete))
    )
    has_parents_head = spec.parent and traits.new_head == tuple(classes)
    if is_pretrained and not (fits or has_parents_head):
        give_new_head(network, classes, examples)
    elif not (fits or has_parents_head):
        check_class_count(len(classes), outputs, "Build it with one output for each class.")
    new_head = traits_of(network).new_head
    return {"new_head": json.dumps(new_head)} if new_head else {}

"""Measures how well the attack on each model transfers to every other model."""

import numpy as np

from robustlens.datasets.batching import ImageSource
from robustlens.datasets.images import read_images
from robustlens.evaluation.audits.transfer import transfer_batches
from robustlens.pipeline.stages.networks import checked_class_count, load_network
from robustlens.specs.audits import Transfer
from robustlens.storage import create_hdf5


def run(spec: Transfer) -> None:
    """Attack each model, and store how every model fares on each of the adversarial images."""
    data = read_images(spec.models[0].dataset.path, "test", spec.images, spec.first)
    networks = list(map(load_network, spec.models))
    for model, network in zip(spec.models, networks, strict=True):
        checked_class_count(model, network, data)
    batches = transfer_batches(networks, networks, ImageSource.of(data), spec.norm, spec.eps)
    shares = np.concatenate(list(batches), 2)
    with create_hdf5(spec.path, spec.to_json()) as file:
        file.update(ids=data.ids, labels=data.labels, shares=shares)

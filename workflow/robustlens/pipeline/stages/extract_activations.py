"""Records one model's layers on clean test images, or on stored adversarial ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustlens.activations.extraction import extract
from robustlens.activations.pooling import chosen_pool
from robustlens.activations.store import FINAL, StoreWriter
from robustlens.datasets.images import dataset_checksum, read_rows
from robustlens.errors import RobustlensError
from robustlens.pipeline.stages.networks import load_network
from robustlens.runtime.hardware.devices import to_float_images
from robustlens.runtime.progress import Progress
from robustlens.runtime.sampling import choose_images, deal_batches
from robustlens.specs import Extraction
from robustlens.storage import create_hdf5, open_hdf5, snapshot_group

Rows = NDArray[np.int64]


def run(spec: Extraction) -> None:
    """Store a triangle of each layer's Gram matrix and, on request, the activations."""
    dataset = spec.model.dataset.path
    with open_hdf5(dataset) as file:
        labels = file["test/labels"][:]
    ids = choose_images(len(labels), spec.images)
    batches = deal_batches(len(ids), spec.batch_size, spec.passes, spec.seed)
    progress = Progress(spec.path.stem, len(batches) * max(len(spec.epochs), 1))
    with create_hdf5(spec.path, spec.to_json()) as file:
        checksum = dataset_checksum(dataset)
        pool = chosen_pool(load_network(spec.model), spec.pool, spec.activations == "pooled")
        epochs = spec.epochs or [FINAL]
        writer = StoreWriter(file, ids, labels[ids], checksum, batches, epochs, pool)
        for epoch in spec.epochs or (None,):
            if spec.adversarial:
                images = _adversarial_batches(spec.adversarial.path, epoch, ids, batches)
            else:
                images = _clean_batches(dataset, ids, batches)
            extract(
                load_network(spec.model, epoch),
                images,
                writer,
                FINAL if epoch is None else epoch,
                spec.layers,
                spec.activations,
                progress.advance,
                spec.moments,
            )


def _clean_batches(dataset: Path, ids: Rows, batches: Sequence[Rows]) -> Iterator[Tensor]:
    with open_hdf5(dataset) as file:
        for batch in batches:
            yield to_float_images(torch.from_numpy(read_rows(file["test/pixels"], ids[batch])))


def _adversarial_batches(
    path: Path, epoch: int | None, ids: Rows, batches: Sequence[Rows]
) -> Iterator[Tensor]:
    """Yield each batch of the adversarial images that the evaluation at `path` stored."""
    with open_hdf5(path) as file:
        if not np.array_equal(file["ids"], ids):
            raise RobustlensError(f"{path} holds other images than expected. Delete it.")
        for batch in batches:
            images = read_rows(file[snapshot_group(epoch)]["images"], batch)
            yield torch.from_numpy(images).permute(0, 3, 1, 2)

"""Evaluates one model under one attack, or on clean images.

Finished batches are saved in a folder beside the output, so an interrupted evaluation resumes.
"""

import shutil
import time
from itertools import takewhile
from pathlib import Path

import h5py

from robustlens.attacks import ATTACKS
from robustlens.attacks.base import Attack
from robustlens.datasets.batching import ImageSource
from robustlens.datasets.images import Images, read_images
from robustlens.evaluation.accuracy import evaluate_batches, without_images
from robustlens.evaluation.pools import usual_batch_size
from robustlens.pipeline.stages.networks import checked_class_count, load_network, resume_key
from robustlens.runtime.progress import Progress
from robustlens.runtime.reading.traits import traits_of
from robustlens.specs import Evaluation
from robustlens.storage import create_hdf5, open_hdf5, snapshot_group, snapshot_path


def run(spec: Evaluation) -> None:
    """Store each image's outcome, and keep adversarial test images for later stages."""
    data = read_images(spec.model.dataset.path, spec.split, spec.images)
    network = load_network(spec.model)
    classes = 0 if traits_of(network).is_encoder else checked_class_count(spec.model, network, data)
    attack = ATTACKS.find(spec.attack.name).build(spec.attack.settings) if spec.attack else None
    epochs, folder = spec.epochs or (None,), spec.path.with_suffix(".unfinished")
    progress = Progress(spec.path.stem, len(epochs) * len(data.ids))
    parts = {
        epoch: _finish_batches(spec, data, attack, epoch, folder, progress) for epoch in epochs
    }
    attack_names = attack.parts(classes) or [attack.name] if attack else []
    with create_hdf5(spec.path, spec.to_json()) as file:
        file.attrs.update(
            dataset_checksum=data.checksum, split=spec.split, attacks=" ".join(attack_names)
        )
        file.attrs["logits"] = traits_of(network).logits
        file.update(ids=data.ids, labels=data.labels)
        groups = {epoch: file.create_group(snapshot_group(epoch)) for epoch in parts}
        seconds = sum(_join(paths, len(data.ids), groups[epoch]) for epoch, paths in parts.items())
        file.attrs["seconds"] = f"{seconds:.2f}"
    shutil.rmtree(folder)


def _finish_batches(
    spec: Evaluation,
    data: Images,
    attack: Attack | None,
    epoch: int | None,
    folder: Path,
    progress: Progress,
) -> list[Path]:
    """Evaluate the missing batches of one snapshot, and return the files of all its batches."""
    weights, source = snapshot_path(spec.model.folder, epoch), ImageSource.of(data)
    origin, size = resume_key(spec, weights, data), usual_batch_size(source)
    paths = [folder / f"{origin}-{start}.h5" for start in range(0, len(source), size)]
    finished = len(list(takewhile(Path.exists, paths)))
    progress.advance(min(finished * size, len(source)))
    network = load_network(spec.model, epoch)
    needs_predictions = not traits_of(network).is_encoder or attack is None or attack.needs_labels
    batches = evaluate_batches(
        network, source, [attack], start=finished * size, with_predictions=needs_predictions
    )
    for path in paths[finished:]:
        started = time.monotonic()
        (columns,) = next(batches)
        count = len(columns.pop("labels"))
        with create_hdf5(path, spec.to_json()) as part:
            part.update(columns if spec.split == "test" else without_images(columns))
            part.attrs["seconds"] = time.monotonic() - started
        progress.advance(count)
    return paths


def _join(paths: list[Path], images: int, group: h5py.Group) -> float:
    """Concatenate the batches' files into `group`, and return the seconds that they took.

    The seconds include those of batches that an interrupted job finished.
    """
    seconds, start = 0.0, 0
    for path in paths:
        with open_hdf5(path) as part:
            rows = slice(start, start + len(next(iter(part.values()))))
            for name, column in part.items():
                group.require_dataset(name, (images, *column.shape[1:]), column.dtype)[rows] = (
                    column[:]
                )
            seconds, start = seconds + part.attrs["seconds"], rows.stop
    return seconds

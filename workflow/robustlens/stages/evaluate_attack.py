"""Per-image results of one attack on one model. Adversarial test images are kept for later stages.

Finished batches wait in a folder beside the output, so an interrupted evaluation resumes.
"""

import shutil
import time
from dataclasses import asdict
from pathlib import Path

import h5py
import torch

from robustlens import attacks
from robustlens.attacks.autoattack import AutoAttack
from robustlens.checks import check_class_count, count_classes
from robustlens.datasets.images import Images, read_images
from robustlens.encoding import short_hash
from robustlens.evaluation.accuracy import batches_of, evaluate_batch
from robustlens.fingerprint import fingerprint
from robustlens.progress import Progress
from robustlens.runtime import to_float_images
from robustlens.specs import Evaluation
from robustlens.stages.networks import load_network
from robustlens.storage import create_hdf5, open_hdf5, snapshot_group, snapshot_path


def run(spec: Evaluation) -> None:
    data = read_images(spec.model.dataset.path, spec.split, spec.images)
    first = to_float_images(torch.from_numpy(data.pixels[:1]))
    classes = count_classes(load_network(spec.model), first)
    if not spec.model.dataset.own or spec.model.dataset.own.complete:
        check_class_count(len(data.classes), classes)
    attack = attacks.make(**asdict(spec.attack)) if spec.attack else None
    epochs, folder = spec.epochs or (None,), spec.path.with_suffix(".unfinished")
    progress = Progress(spec.path.stem, len(epochs) * len(data.ids))
    parts = {epoch: _finish(spec, data, attack, epoch, folder, progress) for epoch in epochs}
    ran = [spec.attack.name] if spec.attack else []
    if isinstance(attack, AutoAttack):
        ran = list(attack.parts(classes))
    with create_hdf5(spec.path, spec.to_json()) as file:
        file.attrs.update(dataset_checksum=data.checksum, split=spec.split, attacks=" ".join(ran))
        file.update(ids=data.ids, labels=data.labels)
        groups = {epoch: file.create_group(snapshot_group(epoch)) for epoch in parts}
        seconds = sum(_join(paths, data, groups[epoch]) for epoch, paths in parts.items())
        file.attrs["seconds"] = f"{seconds:.2f}"
    shutil.rmtree(folder)


def _finish(
    spec: Evaluation,
    data: Images,
    attack: attacks.Attack | None,
    epoch: int | None,
    folder: Path,
    progress: Progress,
) -> list[Path]:
    weights = snapshot_path(spec.model.folder, epoch)
    network = load_network(spec.model, epoch)
    # Batches made by other code, weights or images get other names, and are never taken up.
    origin = short_hash(f"{fingerprint(__name__)}{data.checksum}".encode() + weights.read_bytes())
    paths = []
    for rows in batches_of(data):
        paths.append(folder / f"{origin}-{rows.start}.h5")
        if not paths[-1].exists():
            started = time.monotonic()
            columns = evaluate_batch(network, data, rows, attack, keep_images=spec.split == "test")
            with create_hdf5(paths[-1], spec.to_json()) as part:
                part.update(columns)
                part.attrs["seconds"] = time.monotonic() - started
        progress.advance(rows.stop - rows.start)
    return paths


def _join(paths: list[Path], data: Images, group: h5py.Group) -> float:
    """Returns the seconds that the batches took, in this job or an interrupted one."""
    seconds = 0.0
    for rows, path in zip(batches_of(data), paths, strict=True):
        with open_hdf5(path) as part:
            for name, column in part.items():
                shape = len(data.ids), *column.shape[1:]
                group.require_dataset(name, shape, column.dtype)[rows] = column[:]
            seconds += part.attrs["seconds"]
    return seconds

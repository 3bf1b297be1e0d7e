"""Train a model unless its folder already holds whole weights. The output is only a receipt."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from robustlens.datasets.class_names import labels_among
from robustlens.datasets.images import Images, dataset_checksum, read_images
from robustlens.errors import RobustlensError
from robustlens.models import hub
from robustlens.models.factory_code import check_factory_unchanged
from robustlens.models.factory_reads import Reads, first_changed, opened_files, reads_of, renewed
from robustlens.runtime.progress import logger
from robustlens.specs import Dataset, Model, Start
from robustlens.specs.arguments import from_text
from robustlens.specs.credentials import revealed
from robustlens.specs.encoding import short_hash
from robustlens.storage import (
    RESUME_STATE,
    WEIGHTS,
    branch_path,
    read_metadata,
    read_record,
    write_receipt,
    write_text,
)
from robustlens.training import with_current_code
from robustlens.training.activity import exclusive

if TYPE_CHECKING:
    import torch

    from robustlens.training.processes import Processes


def run(spec: Model) -> None:
    weights = spec.folder / WEIGHTS
    with exclusive(spec.folder):
        _check_parent(spec)
        facts = _reads_of_factory(spec)
        if weights.exists():
            _check_finished(spec)
            (spec.folder / RESUME_STATE).unlink(missing_ok=True)
            logger.info("%s is already trained.", spec.folder)
        else:
            _train(spec)
        if collapse := read_metadata(weights).get("collapse"):
            logger.warning("%s: %s", spec.folder, collapse)
        write_receipt(spec.path, spec.to_json(), **facts)


def _reads_of_factory(spec: Model) -> dict[str, Reads]:
    """An upgraded package means measuring again. A changed file may mean another training."""
    if not (spec.start and spec.start.factory):
        return {}
    note = spec.folder / "reads.json"
    if not (note.exists() and any((spec.folder / one).exists() for one in (WEIGHTS, RESUME_STATE))):
        write_text(note, json.dumps(_watch_factory(spec.start.factory, spec.start)))
    reads = read_record(note) or {}
    if changed := first_changed({key: one for key, one in reads.items() if key.startswith("file")}):
        raise RobustlensError(
            f"{spec.folder} started from its factory's {changed}, which has changed since. Restore "
            "that, or move the model's folder away to train anew."
        )
    return {"reads": renewed(reads)}


def _watch_factory(factory: str, start: Start) -> Reads:
    from robustlens.models.factories import build_with

    check_factory_unchanged(start)
    with opened_files() as opened:
        network = build_with(factory, revealed(arguments := from_text(start.arguments)))
    return reads_of(factory, arguments, opened, set(map(type, network.modules())))


def _check_parent(spec: Model) -> None:
    """A frozen run belongs to one training of its parent, and notes which before it starts."""
    if spec.freeze and (branch := branch_path(spec.unfrozen.folder, spec.freeze.epoch)).exists():
        note, found = spec.folder / "parent.txt", short_hash(branch.read_bytes())
        if note.exists() and note.read_text() != found:
            raise RobustlensError(
                f"{spec.folder} continues an earlier training of {spec.unfrozen.folder}. "
                "Move it away to train it anew."
            )
        write_text(note, found)


def _check_finished(spec: Model) -> None:
    metadata = read_metadata(spec.folder / WEIGHTS)
    if metadata.get("digest") != spec.digest:
        raise RobustlensError(f"{spec.folder} holds another model's weights. Move it away.")
    if metadata["dataset_checksum"] != dataset_checksum(spec.dataset.path):
        raise RobustlensError(
            f"{spec.folder} was trained on other images than {spec.dataset.path} now holds. "
            "Restore the dataset's loader or, to train anew, move the model's folder away."
        )


def _train(spec: Model) -> None:
    # Imported here, because confirming a finished model should not wait seconds for torch.
    from robustlens.runtime.devices import best_device
    from robustlens.training.processes import ALONE

    if with_current_code(spec) != spec:
        raise RobustlensError(
            f"The code that trains {spec.folder} was edited during this run. Run Snakemake again."
        )
    if spec.start and hub.is_pretrained(spec.start.location):
        hub.keep_copy(Path(spec.start.location), spec.folder)
    if spec.recipe.gpus > 1:
        from robustlens.pipeline.stages.several_processes import run_in_processes

        run_in_processes(_train_on, spec)
    else:
        _train_on(spec, best_device(), ALONE)


def _train_on(spec: Model, device: "torch.device", processes: "Processes") -> None:
    from robustlens.training.run import train

    data = read_images(spec.dataset.path, "train")
    validation = read_images(spec.dataset.path, "test", spec.recipe.validated)
    extra = _extra_images(spec.extra, data.classes) if spec.extra else None
    parent = spec.unfrozen.folder if spec.freeze else None
    train(spec, data, validation, spec.folder, device, parent, extra=extra, processes=processes)


def _extra_images(dataset: Dataset, classes: Sequence[str]) -> Images:
    """A dataset without splits is prepared as a test set, and then all of it is trained on."""
    has_one_part = dataset.own and not dataset.own.counts[0]
    images = read_images(dataset.path, "test" if has_one_part else "train")
    return replace(images, labels=labels_among(images.classes, classes)[images.labels])

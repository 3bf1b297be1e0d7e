"""Train a model unless its folder already holds whole weights. The output is only a receipt."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from robustlens.datasets.images import Images, dataset_checksum, read_images
from robustlens.datasets.own.class_names import labels_among
from robustlens.errors import RobustlensError
from robustlens.identity.code import UsersCode, check_unedited, context_of
from robustlens.identity.reads import CONTEXT, changes_in, note_context, recorded_reads, watching
from robustlens.models.loading import hub
from robustlens.runtime.progress import logger
from robustlens.specs import Dataset, Model
from robustlens.specs.encoding import short_hash
from robustlens.storage import (
    RESUME_STATE,
    WEIGHTS,
    branch_path,
    read_metadata,
    write_receipt,
    write_text,
)
from robustlens.training import users_code_in, with_current_code
from robustlens.training.run.activity import exclusive

if TYPE_CHECKING:
    import torch

    from robustlens.training.step.processes import Processes


def run(spec: Model) -> None:
    weights = spec.folder / WEIGHTS
    with exclusive(spec.folder):
        _check_parent(spec)
        if weights.exists():
            _check_finished(spec)
            (spec.folder / RESUME_STATE).unlink(missing_ok=True)
            logger.info("%s is already trained.", spec.folder)
        else:
            _train(spec)
        if collapse := read_metadata(weights).get("collapse"):
            logger.warning("%s: %s", spec.folder, collapse)
        facts = {}
        if spec.start and spec.start.factory:
            # Once a package of its layers is upgraded, the network is measured again.
            reads = {key: one for key, one in recorded_reads(spec.folder).items() if key != CONTEXT}
            facts["reads"] = reads | changes_in(reads)
        write_receipt(spec.path, spec.to_json(), **facts)


def _check_parent(spec: Model) -> None:
    """A run that continues another belongs to one training of it, and notes which at its start."""
    if spec.freeze:
        parent, first = spec.unfrozen, branch_path(spec.unfrozen.folder, spec.freeze.epoch)
    elif spec.parent:
        parent, first = spec.parent, spec.parent.folder / WEIGHTS
    else:
        return
    if first.exists():
        note, found = spec.folder / "parent.txt", short_hash(first.read_bytes())
        if note.exists() and note.read_text() != found:
            raise RobustlensError(
                f"{spec.folder} continues an earlier training of {parent.folder}. "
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
    from robustlens.runtime.hardware.devices import best_device
    from robustlens.training.step.processes import ALONE

    check_unedited(f"The code that trains {spec.folder}", spec.code, with_current_code(spec).code)
    if spec.start and spec.start.factory:
        factory = spec.start.factory
        check_unedited(factory, spec.start.code, UsersCode(factory).definition)
    if plugins := users_code_in(spec):
        note_context(spec.folder, context_of(plugins))
    if spec.start and hub.is_pretrained(spec.start.location):
        hub.keep_copy(Path(spec.start.location), spec.folder)
    if spec.recipe.gpus > 1:
        from robustlens.pipeline.stages.several_processes import run_in_processes

        run_in_processes(_train_on, spec)
    else:
        _train_on(spec, best_device(), ALONE)


def _train_on(spec: Model, device: "torch.device", processes: "Processes") -> None:
    from robustlens.training.run.loop import train

    data = read_images(spec.dataset.path, "train")
    validation = read_images(spec.dataset.path, "test", spec.recipe.validated)
    extra = _extra_images(spec.extra, data.classes) if spec.extra else None
    parent = spec.unfrozen.folder if spec.freeze else None
    plugins = users_code_in(spec)
    with watching(plugins, recorded_reads(spec.folder)) if plugins else nullcontext():
        train(spec, data, validation, spec.folder, device, parent, extra=extra, processes=processes)


def _extra_images(dataset: Dataset, classes: Sequence[str]) -> Images:
    """A dataset without splits is prepared as a test set, and then all of it is trained on."""
    has_one_part = dataset.own and not dataset.own.counts[0]
    images = read_images(dataset.path, "test" if has_one_part else "train")
    return replace(images, labels=labels_among(images.classes, classes)[images.labels])

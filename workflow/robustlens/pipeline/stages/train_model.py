"""Trains a model, unless its folder already holds the final weights."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from robustlens.datasets.images import Images, dataset_checksum, read_images
from robustlens.datasets.own.class_names import labels_among
from robustlens.errors import RobustlensError
from robustlens.identity.code import UsersCode, check_unedited, context_of
from robustlens.identity.reads import (
    CONTEXT,
    changes_in,
    note_context,
    recorded_reads,
    recording_reads,
)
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
    """Train the model or check its stored weights, and write a receipt, the job's only output."""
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
            # The receipt notes the present version of each package that the network's layers come
            # from, so that the network is measured again after an upgrade.
            reads = {
                key: state for key, state in recorded_reads(spec.folder).items() if key != CONTEXT
            }
            facts["reads"] = reads | changes_in(reads)
        write_receipt(spec.path, spec.to_json(), **facts)


def _check_parent(spec: Model) -> None:
    """Check that a training which continues another still starts from the same checkpoint.

    A hash of that checkpoint is noted at the start. It differs if the parent is trained anew.
    """
    if spec.freeze:
        parent, checkpoint = spec.unfrozen, branch_path(spec.unfrozen.folder, spec.freeze.epoch)
    elif spec.parent:
        parent, checkpoint = spec.parent, spec.parent.folder / WEIGHTS
    else:
        return
    if checkpoint.exists():
        note, checksum = spec.folder / "parent.txt", short_hash(checkpoint.read_bytes())
        if note.exists() and note.read_text() != checksum:
            raise RobustlensError(
                f"{spec.folder} continues an earlier training of {parent.folder}. "
                "Move it away to train it anew."
            )
        write_text(note, checksum)


def _check_finished(spec: Model) -> None:
    """Raise an error unless the stored weights are this model's, trained on the same images."""
    metadata = read_metadata(spec.folder / WEIGHTS)
    if metadata.get("digest") != spec.digest:
        raise RobustlensError(f"{spec.folder} holds another model's weights. Move it away.")
    if metadata["dataset_checksum"] != dataset_checksum(spec.dataset.path):
        raise RobustlensError(
            f"{spec.folder} was trained on other images than {spec.dataset.path} now holds. "
            "Restore the dataset's loader or, to train anew, move the model's folder away."
        )


def _train(spec: Model) -> None:
    """Check that no code was edited since planning, and train in one process or in several."""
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
    """Load the images and run the training loop, as one of `processes`."""
    from robustlens.training.run.loop import train

    data = read_images(spec.dataset.path, "train")
    validation = read_images(spec.dataset.path, "test", spec.recipe.validated)
    extra = _extra_images(spec.extra, data.classes) if spec.extra else None
    parent = spec.unfrozen.folder if spec.freeze else None
    plugins = users_code_in(spec)
    with recording_reads(plugins, recorded_reads(spec.folder)) if plugins else nullcontext():
        train(spec, data, validation, spec.folder, device, parent, extra=extra, processes=processes)


def _extra_images(dataset: Dataset, classes: Sequence[str]) -> Images:
    """Return the extra training images, labelled by their index in `classes`.

    A dataset without splits is prepared as a test set, and then all of it is trained on.
    """
    has_one_part = dataset.own and not dataset.own.counts[0]
    images = read_images(dataset.path, "test" if has_one_part else "train")
    return replace(images, labels=labels_among(images.classes, classes)[images.labels])

"""A whole training run in a folder: snapshots, metrics, and resuming after the last epoch."""

import json
import math
import time
from pathlib import Path

import torch

from robustlens.datasets.batching import ImageSource
from robustlens.datasets.images import Images
from robustlens.errors import RobustlensError
from robustlens.evaluation.accuracy import outcomes
from robustlens.models import family_of
from robustlens.models.tensor_files import read_tensors, write_tensors
from robustlens.runtime.modes import private_random_state
from robustlens.runtime.progress import Progress, logger
from robustlens.specs import Model
from robustlens.storage import (
    METRICS_TABLE,
    RESUME_STATE,
    branch_path,
    snapshot_path,
    stamp,
    write_text,
)
from robustlens.storage.provenance import provenance
from robustlens.training.activity import heartbeat
from robustlens.training.objectives import attack_of
from robustlens.training.trainer import Trainer

History = list[dict[str, float]]


def train(
    spec: Model,
    data: Images,
    validation: Images,
    folder: Path,
    device: torch.device,
    parent: Path | None = None,
) -> None:
    """Train until `folder` holds final weights. A frozen run continues the one in `parent`."""
    with private_random_state(device):
        trainer = Trainer(spec, data, device)
        metadata = stamp(spec.to_json()) | {
            "arch": spec.arch,
            "digest": spec.digest,
            "dataset_checksum": data.checksum,
            "training_precision": "bfloat16" if trainer.bfloat16 else "float32",
        }
        history: History = []
        if (folder / RESUME_STATE).exists():
            history = _resume(trainer, folder / RESUME_STATE, spec.digest, metadata)
        elif spec.freeze and parent:
            state = branch_path(parent, spec.freeze.epoch)
            if not state.exists():
                kept = sorted(int(path.stem) for path in state.parent.glob("*.safetensors"))
                raise RobustlensError(
                    f"{parent} kept its optimiser after epochs {kept}, not {spec.freeze.epoch}. "
                    "Choose sweeps.freeze_epochs among those, or move it away to train it anew."
                )
            history = _resume(trainer, state, spec.unfrozen.digest, metadata)
        else:
            write_tensors(snapshot_path(folder, 0), trainer.network.state_dict(), metadata)

        title = f"{spec.dataset.name} {spec.arch} {spec.label}"
        if history:
            logger.info("%s: resuming after epoch %d", title, len(history))
        progress = Progress(title, trainer.steps, len(history) * trainer.steps_per_epoch)
        with heartbeat(folder, progress, spec.recipe.epochs):
            for epoch in range(len(history) + 1, spec.recipe.epochs + 1):
                history.append(_run_epoch(trainer, epoch, validation, progress))
                _save_epoch(trainer, folder, history, _brought_up_to_date(metadata, history))
        metadata = _brought_up_to_date(metadata, history)
        write_tensors(snapshot_path(folder, None), trainer.network.state_dict(), metadata)
        (folder / RESUME_STATE).unlink(missing_ok=True)


def _brought_up_to_date(metadata: dict[str, str], history: History) -> dict[str, str]:
    """The duration is that of all epochs, however many jobs it took to train them."""
    return metadata | provenance() | {"seconds": f"{sum(row['seconds'] for row in history):.2f}"}


def _resume(trainer: Trainer, path: Path, digest: str, metadata: dict[str, str]) -> History:
    """Adds the earlier epochs' precision to `metadata`, since nodes of a cluster may differ."""
    state, stored = read_tensors(path)
    if (stored["digest"], stored["dataset_checksum"]) != (digest, metadata["dataset_checksum"]):
        raise RobustlensError(
            f"{path} comes from other settings or other images. Move it away to train afresh."
        )
    trainer.restore(state)
    if stored["training_precision"] != metadata["training_precision"]:
        metadata["training_precision"] = "bfloat16 and float32"
    history: History = json.loads(stored["history"])
    return history


def _run_epoch(
    trainer: Trainer, epoch: int, validation: Images, progress: Progress
) -> dict[str, float]:
    spec, started = trainer.spec, time.monotonic()
    row = {"epoch": epoch} | trainer.train_epoch(epoch, progress.advance)
    if not math.isfinite(row["train_loss"]):
        section = "resnet_training" if family_of(spec.arch).name == "resnet" else "training"
        raise RobustlensError(
            f"The loss of {spec.arch} ({spec.label}) became {row['train_loss']} in epoch {epoch}. "
            f"Lower {section}.learning_rate (for ib_ targets, bottleneck.training.learning_rate)."
        )
    attack = attack_of(spec.objective)
    outcome = outcomes(trainer.network, ImageSource.of(validation), attack)
    summary = f"epoch {epoch}/{spec.recipe.epochs}, "
    for kind in ("clean", "adversarial") if attack else ("clean",):
        accuracy = 100 * float((outcome[f"{kind}_prediction"] == validation.labels).mean())
        row[f"{kind}_val_loss"] = float(outcome[f"{kind}_loss"].mean())
        row[f"{kind}_val_accuracy"] = accuracy
        summary += f"{kind} {accuracy:.1f}%, "
    progress.report(summary)
    return row | {"seconds": time.monotonic() - started}


def _save_epoch(trainer: Trainer, folder: Path, history: History, metadata: dict[str, str]) -> None:
    """The resume state comes last, so an epoch counts as finished only with all its files."""
    epoch = len(history)
    if trainer.spec.recipe.snapshots:
        write_tensors(snapshot_path(folder, epoch), trainer.network.state_dict(), metadata)
    rows = [",".join(f"{value:.6g}" for value in row.values()) for row in history]
    write_text(folder / METRICS_TABLE, "\n".join([",".join(history[0]), *rows, ""]))
    resumable = metadata | {"history": json.dumps(history)}
    if epoch in trainer.spec.recipe.branch_epochs and not trainer.spec.freeze:
        write_tensors(branch_path(folder, epoch), trainer.state(), resumable)
    write_tensors(folder / RESUME_STATE, trainer.state(), resumable)

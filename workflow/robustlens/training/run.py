"""A whole training run in a folder: snapshots, metrics, and resuming after the last epoch."""

import json
import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from robustlens.datasets.images import Images
from robustlens.errors import RobustlensError
from robustlens.models import OWN
from robustlens.models.streamlining import is_ours
from robustlens.models.tensor_files import read_tensors, write_tensors
from robustlens.runtime.checks import check_class_count
from robustlens.runtime.classifier import giving_logits
from robustlens.runtime.modes import private_random_state
from robustlens.runtime.progress import Progress, logger
from robustlens.runtime.sampling import choose_images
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
from robustlens.training.objectives import Parts
from robustlens.training.soundness import sound_speedups
from robustlens.training.trainer import Speedups, Trainer, steps_of
from robustlens.training.validation import held_out_accuracy, validated

History = list[dict[str, float]]
BEST = "best/"  # In the resume state, it marks the weights of the best epoch so far.


def train(
    spec: Model,
    data: Images,
    validation: Images | None,
    folder: Path,
    device: torch.device,
    parent: Path | None = None,
    network: nn.Module | None = None,
    parts: Parts | None = None,
    bar: "tqdm[Any] | None" = None,
) -> None:
    """Train until `folder` holds final weights. A frozen run continues the one in `parent`.

    `network` and `parts` replace those that the spec names.
    """
    with private_random_state(device), ExitStack() as held:
        data, held_out = _hold_out(data, spec.recipe.held_out)
        speedups = Speedups.usual(device, steps_of(spec, data))
        if speedups.compiles:  # Only a long run on a GPU does, and that is worth a minute's check.
            speedups = sound_speedups(device, speedups)
        trainer = Trainer(spec, data, device, speedups, network, parts)
        if spec.start or not is_ours(trainer.network):
            classes = held.enter_context(giving_logits(trainer.network, trainer.examples))
            if not spec.dataset.own or spec.dataset.own.complete:
                check_class_count(len(data.classes), classes)
        run = _Run(trainer, folder, data.checksum)
        run.begin(parent)
        title = f"{spec.dataset.name} {spec.arch} {spec.label}"
        if run.history:
            logger.info("%s: resuming after epoch %d", title, len(run.history))
        progress = Progress(title, trainer.steps, len(run.history) * trainer.steps_per_epoch, bar)
        with heartbeat(folder, progress, spec.recipe.epochs):
            while len(run.history) < spec.recipe.epochs:
                run.add_epoch(validation, held_out, progress)
        run.finish()


def _hold_out(data: Images, count: int) -> tuple[Images, Images | None]:
    """A fixed random `count` of the images, the same for every seed, is not trained on."""
    if not count:
        return data, None
    if count >= len(data.labels):
        raise RobustlensError(
            f"held_out={count} leaves none of the {len(data.labels)} images. Lower it."
        )
    is_held = np.isin(np.arange(len(data.labels)), choose_images(len(data.labels), count))
    rest, held = (
        replace(data, pixels=data.pixels[rows], labels=data.labels[rows], ids=data.ids[rows])
        for rows in (~is_held, is_held)
    )
    return rest, held


class _Run:
    def __init__(self, trainer: Trainer, folder: Path, checksum: str) -> None:
        self._trainer, self._spec, self._folder = trainer, trainer.spec, folder
        self.history: History = []
        self._best: dict[str, Tensor] = {}
        self._metadata = stamp(self._spec.to_json()) | {
            "digest": self._spec.digest,
            "dataset_checksum": checksum,
            "training_precision": "bfloat16" if trainer.bfloat16 else "float32",
        }
        if self._spec.arch != OWN:
            self._metadata["arch"] = self._spec.arch
        if any(trainer.standardisation):
            self._metadata["standardize"] = json.dumps(trainer.standardisation)

    def begin(self, parent: Path | None) -> None:
        spec = self._spec
        if (self._folder / RESUME_STATE).exists():
            self._resume(self._folder / RESUME_STATE, spec.digest)
        elif spec.freeze and parent:
            state = branch_path(parent, spec.freeze.epoch)
            if not state.exists():
                kept = sorted(int(path.stem) for path in state.parent.glob("*.safetensors"))
                raise RobustlensError(
                    f"{parent} kept its optimiser after epochs {kept}, not {spec.freeze.epoch}. "
                    "Choose sweeps.freeze_epochs among those, or move it away to train it anew."
                )
            self._resume(state, spec.unfrozen.digest)
        else:
            write_tensors(snapshot_path(self._folder, 0), self._weights(), self._metadata)

    def add_epoch(
        self, validation: Images | None, held_out: Images | None, progress: Progress
    ) -> None:
        trainer, epoch, started = self._trainer, len(self.history) + 1, time.monotonic()
        row = {"epoch": epoch} | trainer.train_epoch(epoch, progress.advance)
        if not math.isfinite(row["train_loss"]):
            section = "resnet_training" if self._spec.arch.startswith("resnet") else "training"
            raise RobustlensError(
                f"The loss of {self._spec.arch} ({self._spec.label}) became {row['train_loss']} in "
                f"epoch {epoch}. Lower {section}.learning_rate (for ib_ targets, "
                "bottleneck.training.learning_rate; for a model of your own, its learning_rate)."
            )
        with trainer.averaged():
            if validation:
                row |= validated(trainer.network, validation, trainer.parts.attacks)
            if held_out:
                row["held_out_accuracy"] = held_out_accuracy(
                    trainer.network, held_out, trainer.parts.attacks
                )
        self.history.append(row | {"seconds": time.monotonic() - started})
        if held_out and self._kept_epoch() == epoch:
            self._best = self._weights()
        scores = (
            f"{key.partition('_val')[0]} {one:.1f}%, "
            for key, one in row.items()
            if "val_acc" in key
        )
        progress.report(f"epoch {epoch}/{self._spec.recipe.epochs}, {''.join(scores)}")
        self._save_epoch()

    def finish(self) -> None:
        kept = {"kept_epoch": str(self._kept_epoch())} if self._best else {}
        weights = self._best or self._weights()
        write_tensors(snapshot_path(self._folder, None), weights, self._current_metadata() | kept)
        (self._folder / RESUME_STATE).unlink(missing_ok=True)

    def _kept_epoch(self) -> int:
        """The first of those that are best on the held-out images."""
        return int(max(self.history, key=lambda row: row["held_out_accuracy"])["epoch"])

    def _weights(self) -> dict[str, Tensor]:
        with self._trainer.averaged():
            return _copies(self._trainer.network.state_dict())

    def _current_metadata(self) -> dict[str, str]:
        """The duration is that of all epochs, however many jobs it took to train them."""
        seconds = sum(row["seconds"] for row in self.history)
        return self._metadata | provenance() | {"seconds": f"{seconds:.2f}"}

    def _resume(self, path: Path, digest: str) -> None:
        """Notes the earlier epochs' precision, since nodes of a cluster may differ."""
        state, stored = read_tensors(path)
        expected = digest, self._metadata["dataset_checksum"]
        if (stored["digest"], stored["dataset_checksum"]) != expected:
            raise RobustlensError(
                f"{path} comes from other settings or other images. Move it away to train afresh."
            )
        self._trainer.restore(state)
        self._best = {key.removeprefix(BEST): state[key] for key in state if key.startswith(BEST)}
        if stored["training_precision"] != self._metadata["training_precision"]:
            self._metadata["training_precision"] = "bfloat16 and float32"
        self.history = json.loads(stored["history"])

    def _save_epoch(self) -> None:
        """The resume state comes last, so an epoch counts as finished only with all its files."""
        epoch, recipe, metadata = len(self.history), self._spec.recipe, self._current_metadata()
        if recipe.snapshots and recipe.watched:
            write_tensors(snapshot_path(self._folder, epoch), self._weights(), metadata)
        rows = [",".join(f"{value:.6g}" for value in row.values()) for row in self.history]
        write_text(self._folder / METRICS_TABLE, "\n".join([",".join(self.history[0]), *rows, ""]))
        resumable = metadata | {"history": json.dumps(self.history)}
        state = _copies(self._trainer.state()) | {
            BEST + key: one for key, one in self._best.items()
        }
        if epoch in recipe.branch_epochs and recipe.watched and not self._spec.freeze:
            write_tensors(branch_path(self._folder, epoch), state, resumable)
        write_tensors(self._folder / RESUME_STATE, state, resumable)


def _copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tied weights."""
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}

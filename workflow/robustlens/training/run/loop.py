"""Runs a training in a folder: trains and validates each epoch, saves it, and can resume."""

import json
import math
import time
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from robustlens.datasets.batching import ImageSource
from robustlens.datasets.images import Images
from robustlens.errors import RobustlensError
from robustlens.models.tensor_files import read_tensors, write_tensors
from robustlens.runtime.modes import private_generators
from robustlens.runtime.progress import Progress, logger
from robustlens.specs import Model
from robustlens.storage import LOSS_STATE, RESUME_STATE, branch_path, snapshot_path, stamp
from robustlens.storage.metrics import write_metrics
from robustlens.storage.provenance import provenance
from robustlens.training.batches.sources import BatchSource
from robustlens.training.objectives import Parts
from robustlens.training.run.activity import heartbeat
from robustlens.training.run.events import Events
from robustlens.training.run.trainer import Speedups, Trainer
from robustlens.training.run.users_state import keeping_generators
from robustlens.training.run.validation import (
    MULTI_STEP,
    MULTI_STEP_IMAGES,
    describe_collapse,
    multi_step_attack,
    validated,
    worst_accuracy,
)
from robustlens.training.step.processes import ALONE, Processes
from robustlens.training.step.soundness import sound_speedups

History = list[dict[str, float]]
BEST = "best/"  # In the resume state, this prefix marks the weights of the best epoch so far.
SAVING_ADVICE = (
    "Make the loss an nn.Module, and keep its state in buffers, parameters or submodules that "
    "exist once `setup` has run."
)


def train(
    spec: Model,
    data: Images | BatchSource,
    validation: Images | ImageSource | None,
    folder: Path,
    device: torch.device,
    parent: Path | None = None,
    network: nn.Module | None = None,
    parts: Parts | None = None,
    bar: "tqdm[Any] | None" = None,
    extra: Images | BatchSource | None = None,
    processes: Processes = ALONE,
) -> None:
    """Train until `folder` holds the final weights, resuming from any state that is saved there.

    A run that freezes a module continues from the unfrozen run in `parent`. `network` and `parts`
    replace the ones that the spec names. With several processes, every process calls this function,
    and only the first uses the folder.
    """
    with private_generators(device):
        trainer = Trainer(spec, data, device, _speedups, network, parts, extra, processes)
        images = ImageSource.of(validation) if isinstance(validation, Images) else validation
        run = _Run(trainer, folder, images)
        run.begin(parent)
        title = f"{spec.dataset.name} {spec.arch} {spec.label}"
        if run.history:
            logger.info("%s: resuming after epoch %d", title, len(run.history))
        progress = Progress(title, trainer.steps, len(run.history) * trainer.steps_per_epoch, bar)
        epochs = spec.recipe.epochs
        with heartbeat(folder, progress, epochs) if processes.is_first else nullcontext():
            while len(run.history) < epochs:
                run.add_epoch(progress)
        processes.on_first(run.finish)


def _speedups(device: torch.device, steps: int) -> Speedups:
    """Choose the speed-ups, and check them on the device if the run is long enough to compile.

    Only a long run on a GPU compiles, and such a run is worth a minute's check.
    """
    usual = Speedups.usual(device, steps)
    return sound_speedups(device, usual) if usual.compiles else usual


class _Run:
    """Holds a training's history and best weights, and reads and writes the files of its folder."""

    def __init__(
        self,
        trainer: Trainer,
        folder: Path,
        validation: ImageSource | None,
    ) -> None:
        self._trainer, self._spec, self._folder = trainer, trainer.spec, folder
        self._processes, self._validation = trainer.processes, validation
        self.history: History = []
        self._best: dict[str, Tensor] = {}
        self._events, batches = Events(folder), trainer.batches
        self._metadata = stamp(self._spec.to_json()) | trainer.facts
        self._metadata |= {
            "digest": self._spec.digest,
            "dataset_checksum": batches.source.checksum,
            "training_precision": "bfloat16" if trainer.bfloat16 else "float32",
            "processes": str(self._processes.count),
        }
        if batches.extra:
            self._metadata["extra_checksum"] = batches.extra.checksum

    def begin(self, parent: Path | None) -> None:
        """Resume from the folder, branch off the run in `parent`, or save the initial weights."""
        spec, on_first = self._spec, self._processes.on_first
        if on_first((self._folder / RESUME_STATE).exists):
            self._resume(self._folder / RESUME_STATE, spec.digest)
        elif spec.freeze and parent:
            state = branch_path(parent, spec.freeze.epoch)
            if not state.exists():
                epochs = sorted(int(path.stem) for path in state.parent.glob("*.safetensors"))
                raise RobustlensError(
                    f"{parent} kept its optimiser after epochs {epochs}, not {spec.freeze.epoch}. "
                    "Choose sweeps.freeze_epochs among those epochs, or move that folder away "
                    "to train it anew."
                )
            self._resume(state, spec.unfrozen.digest)
        else:
            start = snapshot_path(self._folder, 0)
            on_first(lambda: write_tensors(start, self._weights(), self._metadata))

    def add_epoch(self, progress: Progress) -> None:
        """Train, validate and save the next epoch."""
        trainer, epoch, started = self._trainer, len(self.history) + 1, time.monotonic()
        row = {"epoch": epoch} | trainer.train_epoch(epoch, progress.advance)
        if not math.isfinite(row["train_loss"]):
            section = "resnet_training" if self._spec.arch.startswith("resnet") else "training"
            raise RobustlensError(
                f"The loss of {self._spec.arch} ({self._spec.label}) became {row['train_loss']} in "
                f"epoch {epoch}. Lower {section}.learning_rate (for ib_ targets, "
                "bottleneck.training.learning_rate; for a model of your own, its learning_rate)."
            )
        # Every process measures, so that none waits for another until the connection times out.
        row |= self._processes.gathered(self._accuracies())[0]
        self.history.append(row | {"seconds": time.monotonic() - started})
        if "held_out_accuracy" in row and self._kept_epoch() == epoch:
            self._best = self._weights()
        scores = (
            f"{kind} {row[column]:.1f}%, "
            for kind in ("clean", "adversarial")
            if (column := f"{kind}_val_accuracy") in row
        )
        progress.report(f"epoch {epoch}/{self._spec.recipe.epochs}, {''.join(scores)}")
        state = trainer.state()
        self._processes.on_first(lambda: self._save_epoch(state))

    def finish(self) -> None:
        """Write the final weights and the loss's state, and delete the resume state."""
        metadata = self._current_metadata()
        if self._best:
            metadata["kept_epoch"] = str(self._kept_epoch())
        if collapse := describe_collapse(self.history, self._kept_epoch()):
            metadata["collapse"] = collapse
        if loss_state := self._trainer.users_state.state_of_loss():
            write_tensors(self._folder / LOSS_STATE, _copies(loss_state), metadata)
        write_tensors(snapshot_path(self._folder, None), self._best or self._weights(), metadata)
        (self._folder / RESUME_STATE).unlink(missing_ok=True)

    def _accuracies(self) -> dict[str, float]:
        """Measure the validation, held-out and multi-step accuracies, where each applies."""
        trainer, batches, row = self._trainer, self._trainer.batches, dict[str, float]()
        network, attacks = trainer.network, trainer.parts.attacks
        # Measuring the training images must not use up random draws of the user's dataset.
        with trainer.average.in_place(), keeping_generators(batches.source.users_objects):
            if self._validation:
                row |= validated(network, self._validation, attacks)
            if len(batches.held_out):
                held_out = batches.source.to_measure(batches.held_out)
                row["held_out_accuracy"] = worst_accuracy(network, held_out, attacks)
            if multi_step := multi_step_attack(trainer.parts):
                sample = batches.sample_to_measure(MULTI_STEP_IMAGES)
                row[MULTI_STEP] = worst_accuracy(network, sample, [multi_step])
        return row

    def _kept_epoch(self) -> int:
        """Return the earliest epoch with the best held-out accuracy, or else the last epoch."""
        if "held_out_accuracy" not in self.history[-1]:
            return len(self.history)
        return int(max(self.history, key=lambda row: row["held_out_accuracy"])["epoch"])

    def _weights(self) -> dict[str, Tensor]:
        """Return a CPU copy of the network's state, with the averaged weights if there are any."""
        with self._trainer.average.in_place():
            return _copies(self._trainer.network.state_dict())

    def _current_metadata(self) -> dict[str, str]:
        """Return the metadata to store. Its duration covers all epochs, over however many jobs."""
        seconds = sum(row["seconds"] for row in self.history)
        return self._metadata | provenance() | {"seconds": f"{seconds:.2f}"}

    def _resume(self, path: Path, digest: str) -> None:
        """Restore the state at `path`, or start over if the user's state cannot be restored."""
        trainer = self._trainer
        state, stored = self._processes.on_first(lambda: read_tensors(path))
        checksums = "dataset_checksum", "extra_checksum"
        expected = digest, *map(self._metadata.get, checksums)
        if (stored["digest"], *map(stored.get, checksums)) != expected:
            raise RobustlensError(
                f"{path} comes from other settings or other images. Move it away to train afresh."
            )
        initial = _copies(trainer.state())
        trainer.restore(state)
        changes = json.loads(stored.get("changed_state", "{}"))
        is_restored = self._processes.on_first(lambda: trainer.users_state.is_as_saved(changes))
        if not is_restored or initial.keys() - state.keys():
            trainer.restore(initial)
            self._start_over(path, changes)
            return
        trainer.users_state.continue_from(changes)
        self._best = {key.removeprefix(BEST): state[key] for key in state if key.startswith(BEST)}
        if stored["training_precision"] != self._metadata["training_precision"]:
            self._metadata["training_precision"] = "bfloat16 and float32"  # Devices may differ.
        self.history = json.loads(stored["history"])

    def _start_over(self, path: Path, changes: Mapping[str, list[str]]) -> None:
        """Train from the first epoch again, since some state of the user's code was not saved."""
        cause = "the loss, attack, schedule or sampler keeps state that cannot be saved"
        if not self._processes.on_first(
            lambda: self._trainer.users_state.has_same_initial_state(changes)
        ):
            raise RobustlensError(
                f"Cannot resume from {path}: {cause}, and that state is now neither as it was then "
                f"nor as it was at the start. Delete that file to start over. {SAVING_ADVICE}"
            )
        warnings.warn(f"{self._folder} starts over: {cause}. {SAVING_ADVICE}", stacklevel=2)
        start = self._processes.on_first(lambda: read_tensors(snapshot_path(self._folder, 0))[0])
        self._trainer.restore(start | {f"average/{name}": start[name] for name in start})

    def _save_epoch(self, state: Mapping[str, Tensor]) -> None:
        """Write the epoch's files.

        The resume state is written last, so an epoch counts as finished only with all its files.
        """
        epoch, recipe, metadata = len(self.history), self._spec.recipe, self._current_metadata()
        if recipe.snapshots and recipe.watched:
            write_tensors(snapshot_path(self._folder, epoch), self._weights(), metadata)
        write_metrics(self._folder, self.history)
        self._events.update(self.history)
        resumable = metadata | {
            "history": json.dumps(self.history),
            "changed_state": json.dumps(self._trainer.users_state.changes()),
        }
        state = _copies(state) | {BEST + key: weight for key, weight in self._best.items()}
        if epoch in recipe.branch_epochs and recipe.watched and not self._spec.freeze:
            write_tensors(branch_path(self._folder, epoch), state, resumable)
        write_tensors(self._folder / RESUME_STATE, state, resumable)


def _copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copy each tensor to the CPU separately, since safetensors refuses tied weights."""
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}

"""Trains a user's model in place, with the same trainer that the pipeline uses."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from robustlens.analyses.given_images import GivenImages
from robustlens.analyses.results import Findings, Page, analysing
from robustlens.analyses.training_folder import claimed
from robustlens.attacks import ATTACKS, make
from robustlens.attacks.base import Attack
from robustlens.datasets.batching import ImageSource
from robustlens.errors import RobustlensError
from robustlens.experiments.own.trainings import ATTACK_KEYS, UsersStudy
from robustlens.identity.definitions import object_hash
from robustlens.models import OWN
from robustlens.models.tensor_files import read_tensors
from robustlens.registry import changes
from robustlens.registry.settings import changed_settings
from robustlens.runtime.hardware.devices import device_of
from robustlens.runtime.modes import private_generators, restoring_modes_and_layout
from robustlens.settings.attacks import AttackChoice
from robustlens.settings.loading import checked, load_settings
from robustlens.settings.trainings import Run
from robustlens.specs import Dataset, Model
from robustlens.specs.encoding import short_hash
from robustlens.storage import LOSS_STATE, WEIGHTS
from robustlens.storage.metrics import checked_metrics_path
from robustlens.training import LOSSES, SCHEDULES, training_components
from robustlens.training.objectives import Parts, attacks_of
from robustlens.training.run import loop
from robustlens.training.run.activity import exclusive
from robustlens.training.run.users_state import restore_loss
from robustlens.training.step.forward import parts_kept_in_evaluation, set_training_mode
from robustlens.training.step.processes import Processes, joined

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GIVEN = "given:attack"  # In a spec, this name stands for an attack that was passed as an object.
CURVES = {
    "train_accuracy": "Training batches",
    "clean_val_accuracy": "Validation, clean",
    "adversarial_val_accuracy": "Validation, attacked",
    "held_out_accuracy": "Held out",
    "multi_step_accuracy": "Training images, ten steps",
}


@dataclass(frozen=True)
class History(Findings):
    """A `History` holds the metrics of a training run. `epochs` has a row for each epoch."""

    epochs: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each epoch, as in a model's metrics.csv."""
        return self.epochs.copy()

    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        from robustlens.reporting.plots.summaries import learning_curves

        recorded = self.epochs.set_index("epoch").dropna(axis=1, how="all")
        accuracies = recorded.filter(list(CURVES)).rename(columns=CURVES | dict(labels))
        if accuracies.empty:
            learning_curves(
                axes, recorded[["train_loss"]].set_axis(["Training batches"], axis=1), "Loss"
            )
        else:
            learning_curves(axes, accuracies, "Accuracy (%)")

    def _page(self) -> Page:
        from robustlens.reporting.plots import canvas

        return Page(canvas.page_width(), canvas.font_scaled(2.4), "The course of training", "")


def train(
    model: nn.Module,
    images: Any,
    labels: Any = None,
    loss: str | Callable[..., Any] | None = None,
    attack: str | Attack | Callable[..., Tensor] | None = None,
    epochs: int | None = None,
    seed: int = 0,
    folder: str | Path | None = None,
    *,
    validation: Any = None,
    mirror: bool = False,
    progress: bool | None = None,
    **keys: Any,
) -> History:
    """Train `model` in place and on its own device, as a plain training loop would.

    `images` are a tensor, a Dataset or a DataLoader, which is iterated anew in each epoch. The
    default is 10 epochs of the "pgd" loss against "linf". With a `folder`, an interrupted training
    resumes from the work that is saved there.

    `keys` are the keys of the config's `train` section, such as `eps`, `learning_rate` or `recipe`.
    A key that you leave out has its value at the `paper` scale, except that images are augmented
    only with `augment=True`, and then mirrored only with `mirror`. `schedule` may be a function.
    `extra` is a pair of a Dataset and its share of each batch.

    `validation` is a Dataset, or a pair of images and labels, on which the model is evaluated after
    each epoch. Under torchrun, each batch is split among the processes.
    """
    model = model.module if isinstance(model, DistributedDataParallel) else model
    device = device_of(model, torch.device("cpu"))
    if {weight.dtype for weight in model.parameters()} != {torch.float32}:
        raise RobustlensError("Training needs weights, all in float32. Pass model.float().")
    with ExitStack() as stack:
        processes = stack.enter_context(joined(device))
        shows_progress = progress if processes.is_first else False
        bar = stack.enter_context(analysing("Training", 0, model, seed, shows_progress))
        stack.enter_context(private_generators(device))
        stack.enter_context(restoring_modes_and_layout(model))
        training_images = GivenImages(images, labels, mirror, keys.get("batch_size"))
        extra = _extra_images(keys)
        keys |= {"epochs": epochs, "seed": seed}
        spec, parts = _described(training_images, loss, attack, keys, bool(extra))
        _check_processes(spec, keys.get("gpus"), processes)
        classes = training_images.fit_head(model)
        spec = _with_code(spec, parts, model)
        run_folder = Path(
            stack.enter_context(TemporaryDirectory()) if folder is None else folder
        ).expanduser()
        if processes.is_first:
            stack.enter_context(exclusive(run_folder))
        # A checksum takes a pass over all the images, so a temporary folder goes without.
        checksums = processes.on_first(
            lambda: [
                part.checksum(run_folder) if folder and part else ""
                for part in (training_images, extra)
            ]
        )
        # Weights are saved in training mode, so they must be hashed and loaded in that mode too.
        set_training_mode(model, parts_kept_in_evaluation(model))
        pair = validation if isinstance(validation, tuple) else (validation, None)
        if folder is not None:
            validation_images = (
                None if validation is None else GivenImages(pair[0], pair[1], False, None)
            )
            claim = partial(_claim, stack, run_folder, model, parts, validation_images)
            processes.on_first(claim)
        if not processes.on_first((run_folder / WEIGHTS).exists):
            bar.unit = "batch"
            loop.train(
                spec,
                training_images.source(classes, checksums[0], spec.recipe.batch_size),
                None if validation is None else ImageSource(*pair),
                run_folder,
                device,
                network=model,
                parts=parts,
                bar=bar,
                extra=extra.source(classes, checksums[1], 2, uses_sampler=False) if extra else None,
                processes=processes,
            )
        elif isinstance(loss, nn.Module) and hasattr(loss, "setup"):
            loss.to(device).setup(model)  # type: ignore[operator]
        weights, loss_state, metadata, table = processes.on_first(
            partial(_finished, run_folder, spec.digest, checksums)
        )
        model.load_state_dict(weights)
        if isinstance(loss, nn.Module):
            restore_loss(loss, loss_state)
    if "collapse" in metadata:
        warnings.warn(metadata["collapse"], stacklevel=2)
    return History(table)


def _claim(
    stack: ExitStack, folder: Path, model: nn.Module, parts: Parts, validation: GivenImages | None
) -> None:
    """Refuse a folder that holds another training, and claim it until `stack` closes."""
    components = {"loss": parts.loss, "schedule": parts.schedule}
    objects = {name: kind.load() for name, kind in components.items() if kind.is_plugin}
    objects["attack"] = [attack for attack in parts.attacks if attack.name not in ATTACKS]
    checksum = validation.checksum(folder) if validation else ""
    stack.enter_context(claimed(folder, model, objects, checksum))


def _finished(
    folder: Path, digest: str, checksums: list[str]
) -> tuple[dict[str, Tensor], dict[str, Tensor], dict[str, str], pd.DataFrame]:
    """Read a finished training's weights, the state of its loss, its metadata and its metrics.

    A training with another spec or other images is refused.
    """
    weights, metadata = read_tensors(folder / WEIGHTS)
    stored = [metadata.get(key, "") for key in ("digest", "dataset_checksum", "extra_checksum")]
    if stored != [digest, *checksums]:
        raise RobustlensError(
            f"{folder} holds a training of another model, or with other settings or images. "
            "Choose another folder."
        )
    loss_state = read_tensors(folder / LOSS_STATE)[0] if (folder / LOSS_STATE).exists() else {}
    return weights, loss_state, metadata, pd.read_csv(checked_metrics_path(folder))


def _extra_images(keys: dict[str, Any]) -> GivenImages | None:
    """Take the extra images out of `keys`, and leave their share there as a config gives it."""
    if (extra := keys.get("extra")) is None or isinstance(extra, Mapping):
        return None
    if not (isinstance(extra, tuple | list) and len(extra) == 2 and isinstance(extra[1], Real)):
        raise RobustlensError("extra must be a pair of a Dataset and its share of each batch.")
    keys["extra"] = {"share": extra[1]}
    return GivenImages(extra[0], None, False, None) if extra[1] else None


def _check_processes(spec: Model, gpus: Any, processes: Processes) -> None:
    """Check that there is a process for each of `gpus`, and that all have the same settings."""
    if gpus is not None and spec.recipe.gpus != processes.count:
        raise RobustlensError(
            f"gpus={gpus}, but {processes.count} process(es) called this. Start the script with "
            f"`torchrun --standalone --nproc-per-node {gpus}`, or leave gpus out."
        )
    processes.check_same(
        spec.digest, "The processes were given different settings. Pass the same in each."
    )


def _described(
    images: GivenImages, loss: Any, attack: Any, keys: dict[str, Any], extra: bool
) -> tuple[Model, Parts]:
    """Return the spec that a config with these keys would give, and the training's `Parts`.

    The parts carry the loss, attack and schedule, which may be objects that a spec cannot name.
    """
    attack_object = make(attack) if callable(attack) and not isinstance(attack, Attack) else attack
    attack_object = attack_object if isinstance(attack_object, Attack) else None
    if attack_object and keys.keys() & {*ATTACK_KEYS, "threats"}:
        raise RobustlensError("An attack that is passed as an object has its own eps and steps.")
    threat = _choice_of(attack_object) if attack_object else attack
    own_schedule = keys.pop("schedule") if callable(keys.get("schedule")) else None
    keys |= {"loss": None if callable(loss) else loss} | ({"threat": threat} if threat else {})
    kind = LOSSES.find(loss) if loss is not None else None
    study, run_keys = UsersStudy(load_settings({"scale": "paper"})), checked(Run, keys, "train()")
    run_keys = run_keys.model_copy(update={"loss": kind and kind.name})
    described = study.completed(run_keys)
    if described.extra and described.extra.share and not extra:
        raise RobustlensError(
            "This training takes a share of each batch from extra images. Pass "
            "extra=(dataset, share), or extra=(None, 0) to train without."
        )
    defaults = {"epochs": described.epochs or 10, "augment": bool(described.augment)}
    kind = kind or LOSSES.find(described.loss or "pgd")
    standard = replace(study.model(), dataset=Dataset("given", size=images.height), arch=OWN)
    spec = study.trained_by(run_keys.model_copy(update=defaults), standard, kind)
    schedule = SCHEDULES.find(own_schedule or spec.recipe.schedule)
    recipe = replace(spec.recipe, snapshots=False, branch_epochs=(), schedule=schedule.name)
    recipe = replace(recipe, batch_size=images.batch_size or recipe.batch_size)

    # A single-step loss makes its own step, and takes only the budget from a declared attack.
    runs_given_attack = attack_object and kind.attacked and not kind.attack_steps
    attacks = [attack_object] if attack_object and runs_given_attack else attacks_of(spec.objective)
    return replace(spec, recipe=recipe), Parts(kind, attacks, schedule, attack_object)


def _with_code(spec: Model, parts: Parts, model: nn.Module) -> Model:
    """Add a hash of what the spec cannot name: code, a passed attack and the weights' shapes."""
    attack, passed_names = parts.given_attack, (GIVEN, parts.loss.name, parts.schedule.name)
    components = [
        component for component in training_components(spec) if component.name not in passed_names
    ]
    is_users = attack and attack.name not in ATTACKS
    own_attack = attack and (
        is_users and object_hash(getattr(attack, "function", attack)),
        attack.settings,
    )
    shapes = [(name, tensor.shape) for name, tensor in model.state_dict().items()]
    code = changes([parts.loss, parts.schedule, *components])
    return replace(spec, code=short_hash(f"{code}{own_attack}{shapes}".encode()))


def _choice_of(attack: Attack) -> AttackChoice:
    """Describe an attack object as a config would. A user's own attack gets the name `GIVEN`."""
    if attack.name not in ATTACKS:
        return AttackChoice(name=GIVEN)
    declared = ATTACKS[attack.name].settings
    defaults = {key: setting.default for key, setting in declared.items() if key == "step_size"}
    return AttackChoice(name=attack.name, settings=changed_settings(attack.settings, defaults))

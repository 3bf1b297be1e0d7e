"""A model trained in place, by the pipeline's own trainer, in one call."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from robustlens.analyses.loading import check_classes
from robustlens.analyses.results import Findings, Page, analysing
from robustlens.attacks import ATTACKS, make
from robustlens.attacks.base import Attack
from robustlens.datasets.batching import ImageSource
from robustlens.datasets.images import Images
from robustlens.datasets.pictures import check_room, scaled
from robustlens.errors import RobustlensError
from robustlens.experiments.own.trainings import WALK, UsersStudy
from robustlens.models import OWN
from robustlens.models.tensor_files import read_tensors
from robustlens.registry import changes
from robustlens.registry.hashing import object_hash
from robustlens.registry.settings import differing
from robustlens.runtime.checks import check_images
from robustlens.runtime.devices import device_of
from robustlens.runtime.modes import left_as_found
from robustlens.settings.attacks import AttackChoice
from robustlens.settings.loading import checked, load_settings
from robustlens.settings.trainings import Run
from robustlens.specs import Dataset, Model
from robustlens.specs.encoding import short_hash
from robustlens.storage import WEIGHTS
from robustlens.storage.metrics import whole_metrics
from robustlens.training import LOSSES, run, training_components
from robustlens.training.activity import exclusive
from robustlens.training.objectives import Parts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GIVEN = "given:attack"  # In a spec, it stands for an attack that was passed as an object.
CURVES = {
    "train_accuracy": "Training batches",
    "clean_val_accuracy": "Validation, clean",
    "adversarial_val_accuracy": "Validation, attacked",
    "held_out_accuracy": "Held out",
}


@dataclass(frozen=True)
class History(Findings):
    epochs: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """A row for each epoch, as in a model's metrics.csv."""
        return self.epochs.copy()

    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        from robustlens.reporting.plots.summaries import learning_curves

        known = self.epochs.set_index("epoch").dropna(axis=1, how="all")
        accuracies = known.filter(list(CURVES)).rename(columns=CURVES | dict(labels))
        if accuracies.empty:
            learning_curves(
                axes, known[["train_loss"]].set_axis(["Training batches"], axis=1), "Loss"
            )
        else:
            learning_curves(axes, accuracies, "Accuracy (%)")

    def _page(self) -> Page:
        from robustlens.reporting.plots import canvas

        return Page(canvas.page_width(), canvas.points(2.4), "The course of training", "")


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
    """Train `model` in place, on its device. With a `folder`, a repeated call resumes.

    The default is 10 epochs of the "pgd" loss against "linf". `keys` are those of the config's
    `train`, such as `eps`, `learning_rate` or `recipe`. Those left out are as at the `paper` scale,
    except that images are augmented only with `augment=True`, and then mirrored only with `mirror`.
    `validation` is a Dataset, or a pair of images and labels, which is measured after each epoch.
    """
    device = device_of(model, torch.device("cpu"))
    if {weight.dtype for weight in model.parameters()} != {torch.float32}:
        raise RobustlensError("Training needs weights, all in float32. Pass model.float().")
    source = ImageSource(images, labels)
    with analysing("Training", 0, model, seed, progress) as bar, ExitStack() as held:
        classes = check_classes(model, source, images if labels is None else None)
        data = _in_memory(source, classes, mirror)
        pair = validation if isinstance(validation, tuple) else (validation,)
        checks = None if validation is None else _in_memory(ImageSource(*pair), classes, mirror)
        spec, parts = _described(model, data, loss, attack, keys | {"epochs": epochs, "seed": seed})
        home = Path(
            held.enter_context(TemporaryDirectory()) if folder is None else folder
        ).expanduser()
        held.enter_context(exclusive(home))
        held.enter_context(left_as_found(model))
        model.train()  # Weights are stored as they are in this mode.
        if not (home / WEIGHTS).exists():
            bar.unit = "batch"
            run.train(spec, data, checks, home, device, network=model, parts=parts, bar=bar)
        weights, metadata = read_tensors(home / WEIGHTS)
        if (metadata.get("digest"), metadata.get("dataset_checksum")) != (
            spec.digest,
            data.checksum,
        ):
            raise RobustlensError(
                f"{home} holds a training of another model, or with other settings or images. "
                "Choose another folder."
            )
        model.load_state_dict(weights)
        return History(pd.read_csv(whole_metrics(home)))


def _in_memory(source: ImageSource, classes: int, mirror: bool) -> Images:
    check_room(len(source), 2 * source.first().nbytes)
    batches = list(source.labelled_batches(1024))
    for images, _ in batches:
        check_images(images)
    floats = torch.cat([images.detach().cpu().float() for images, _ in batches]).permute(0, 2, 3, 1)
    pixels = np.ascontiguousarray(scaled(floats.numpy(), 1))
    labels = torch.cat([labels for _, labels in batches]).numpy()
    if labels.max() >= classes:
        raise RobustlensError(
            f"Labels go up to {labels.max()}, but the model's classes are 0..{classes - 1}."
        )
    checksum = hashlib.sha256(pixels.data.cast("B"))
    checksum.update(labels.tobytes() + bytes([mirror]))
    names = tuple(map(str, range(classes)))
    return Images(pixels, labels, np.arange(len(labels)), names, mirror, checksum.hexdigest())


def _described(
    model: nn.Module, data: Images, loss: Any, attack: Any, keys: dict[str, Any]
) -> tuple[Model, Parts]:
    """The spec that the config would give, with a hash of what that has no names for."""
    given = make(attack) if callable(attack) and not isinstance(attack, Attack) else attack
    given = given if isinstance(given, Attack) else None
    if given and keys.keys() & {*WALK, "threats"}:
        raise RobustlensError("An attack that is passed as an object has its own eps and steps.")
    threat = _choice_of(given) if given else attack
    keys |= {"loss": None if callable(loss) else loss} | ({"threat": threat} if threat else {})
    study = UsersStudy(load_settings({"scale": "paper"}))
    described = study.completed(checked(Run, keys, "train()"))
    usual = {"epochs": described.epochs or 10, "augment": bool(described.augment)}
    kind = LOSSES.find(loss or described.loss or "pgd")
    standard = replace(study.model(), dataset=Dataset("given", size=data.pixels.shape[1]), arch=OWN)
    spec = study.trained_by(described.model_copy(update=usual), standard, kind)
    spec = replace(spec, recipe=replace(spec.recipe, snapshots=False, branch_epochs=()))

    # A loss of one step takes only a declared attack's budget, and makes its own step.
    is_run = given and kind.attacked and not kind.attack_steps
    named = (ATTACKS[one.name].build(one.settings) for one in spec.objective.attacks)
    parts = Parts(kind, [given] if given and is_run else list(named))
    components = [one for one in training_components(spec) if one.name not in (GIVEN, kind.name)]
    is_users = given and given.name not in ATTACKS
    own_attack = given and (
        is_users and object_hash(getattr(given, "function", given)),
        given.settings,
    )
    shapes = [(name, tensor.shape) for name, tensor in model.state_dict().items()]
    code = short_hash(f"{changes([kind, *components])}{own_attack}{shapes}".encode())
    return replace(spec, code=code), parts


def _choice_of(attack: Attack) -> AttackChoice:
    if attack.name not in ATTACKS:
        return AttackChoice(name=GIVEN)
    declared = ATTACKS[attack.name].settings
    usual = {key: setting.default for key, setting in declared.items() if key == "step_size"}
    return AttackChoice(name=attack.name, settings=differing(attack.settings, usual))

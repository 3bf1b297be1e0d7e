"""Turns the settings into specs of datasets, models and measurements, for targets to use."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

from robustlens.datasets import DATASETS, DIGITS, archive_named
from robustlens.datasets.public.sources import identify, locate
from robustlens.errors import RobustlensError
from robustlens.models import family_of
from robustlens.settings import Settings, Threat
from robustlens.specs import (
    OFFICIAL,
    RESULTS,
    TRAINING_REVISION,
    Attack,
    Dataset,
    Evaluation,
    Extraction,
    ImportedModel,
    Model,
    Network,
    Objective,
    Recipe,
    Source,
)
from robustlens.training import LOSSES, with_current_code

CIFAR10 = "cifar10"
DIGITS_SIDE = 32  # pixels, where generated digits stand in for a dataset of any fixed image size


class Study:
    """A `Study` makes the specs of datasets, attacks, models and measurements from the settings."""

    # Whether the bottleneck's targets study the networks of `model`, and train none of their own.
    shares_networks = False
    distortion_factor = 1.0  # the size of an attack's perturbations, relative to CIFAR-10's

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.networks = settings.networks
        self.threats: dict[str, Threat] = dict(settings.threats)
        self._datasets: dict[str, Dataset] = {}

    @cached_property
    def by_seed(self) -> "list[Study]":
        """A study for each of the config's `seeds`. The studies share one cache of datasets."""
        studies = [Study(self.settings.with_seed(seed)) for seed in self.settings.training_seeds]
        for study in studies:
            study._datasets = self._datasets
        return studies

    def dataset(self, name: str = CIFAR10) -> Dataset:
        """Return the spec of the dataset `name`, or of the generated digits that stand in for it.

        A dataset is looked up on first use, so a local copy that no target needs is neither read
        nor refused.
        """
        if name not in self._datasets:
            kind, large = DATASETS.find(name), self.settings.large_images
            size = kind.side or large.size
            if digits := self.settings.datasets.digits:
                size = DIGITS_SIDE if kind.side else size
                dataset = Dataset(DIGITS, None, size, digits, seed=kind.digits_seed)
            else:
                archives = kind.archives if kind.side else [self._archive_of(kind.name)]
                first, *others = map(self._source, archives)
                second, more = next(iter(others), None), tuple(others[1:])
                part = self.settings.datasets.cifar10_train_images if name == CIFAR10 else None
                dataset = Dataset(
                    kind.name, first, size, part, test_source=second, more_sources=more
                )
            self._datasets[name] = dataset
        return self._datasets[name]

    def attack(
        self, threat: str, factor: float = 1, dataset: str = CIFAR10, training: bool = False
    ) -> Attack:
        """Return the attack of the threat model `threat`, at `factor` times its budget.

        With `training`, it has the steps and step size for training instead of those for
        evaluation. Datasets of large images have their own l-inf settings.
        """
        chosen = self.threats[threat]
        if DATASETS[dataset].side is None and threat == "linf":
            chosen = self.settings.large_images.linf
        search = chosen.training if training else chosen.evaluation
        variant = getattr(chosen, "variant", "reference")
        other_variant = None if variant == "reference" else variant
        return Attack(threat, chosen.eps * factor, search.steps, search.step_size, other_variant)

    def wrn(self, width: int | None = None) -> str:
        """Return the name of the scale's WideResNet, at `width` or else at the scale's width."""
        return f"wrn-{self.networks.depth}-{width or self.networks.width}"

    def model(
        self,
        threat: str | None = None,
        arch: str | None = None,
        factor: float = 1,
        dataset: str = CIFAR10,
        repeat: int = 0,
    ) -> Model:
        """Return a model that is trained against `threat` at `factor` times its budget.

        Without a `threat`, the model is a standard model. `repeat` is added to the training seed.
        """
        training = self.settings.training
        if arch and family_of(arch).name == "resnet":
            changes = self.settings.resnet_training.model_dump(exclude_none=True)
            training = training.model_copy(update=changes)
        recipe = Recipe(
            training.epochs,
            training.batch_size,
            training.schedule,
            training.learning_rate,
            training.momentum,
            training.weight_decay,
            training.validation_images,
            self.settings.sweeps.freeze_epochs,
            augment=training.augment,
        )
        data, seed = self.dataset(dataset), training.seed + repeat
        model = Model(data, arch or self.wrn(), recipe, Objective(), TRAINING_REVISION, seed)
        if threat is None:
            return with_current_code(model)
        return self.trained_against(self.attack(threat, factor, dataset, training=True), model)

    def trained_against(self, attack: Attack, standard: Model | None = None) -> Model:
        """Return the counterpart of a standard model after PGD training against `attack`.

        The default for `standard` is the scale's own standard model.
        """
        return self.trained_with("pgd", standard, attack)

    def trained_with(
        self, loss: str, standard: Model | None = None, attack: Attack | None = None
    ) -> Model:
        """Return the counterpart of a standard model after training with `loss`.

        The defaults are the scale's own standard model and its l-inf training attack.
        """
        attack, start = (
            attack or self.attack("linf", training=True),
            self.settings.training.clean_start,
        )
        objective = objective_of(loss, self.loss_settings(loss), attack, start)
        return with_current_code(replace(standard or self.model(), objective=objective))

    def loss_settings(self, loss: str) -> dict[str, Any]:
        """Return the settings of `loss` that have keys in the config's `training` section."""
        training = self.settings.training
        return {
            "pgd": {"clean_weight": training.clean_weight},
            "trades": {"divergence_weight": training.trades_beta},
            "augmix": {"divergence_weight": training.augmix_weight},
        }.get(loss, {})

    def imported(self, key: str) -> ImportedModel:
        """Return the RobustBench model that the config lists under `key`."""
        entry = self.settings.robustbench.models[key]
        return ImportedModel(
            self.dataset(CIFAR10),
            entry.arch,
            key,
            entry.threat,
            entry.clean_accuracy,
            entry.mean,
            entry.std,
            entry.drive_id,
        )

    def evaluation(self, model: Network, attack: Attack | None, split: str = "test") -> Evaluation:
        """Return the evaluation of `model` under `attack`, on the scale's number of images."""
        counts = self.settings.evaluation
        images = counts.test_images if split == "test" else counts.train_images
        return Evaluation(model, images, attack, split)

    def activations(
        self, model: Network, attack: Attack | None = None, seed: int = 0
    ) -> Extraction:
        """Return the store of every layer at the final weights, on clean or attacked test images.

        `seed` decides how the images are shuffled into batches.
        """
        similarity, images = self.settings.similarity, self.settings.evaluation.test_images
        return Extraction(model, images, similarity.batch_size, similarity.passes, seed, attack)

    def raw_activations(self, model: Network) -> Extraction:
        """Return a store that keeps the activations themselves, for measures such as SVCCA."""
        similarity = self.settings.similarity
        images, batch_size = similarity.subspace_images, similarity.batch_size
        return Extraction(model, images, batch_size, activations="raw")

    def history(
        self, model: Model, layers: Sequence[str], attack: Attack | None = None
    ) -> Extraction:
        """Return the store of `layers` after every epoch of the model's training."""
        similarity = self.settings.similarity
        return Extraction(
            model,
            similarity.dynamics_images,
            similarity.dynamics_batch_size,
            attack=attack,
            layers=tuple(layers),
            epochs=tuple(range(1, model.recipe.epochs + 1)),
        )

    def unit_names(self, block: int) -> list[str]:
        """Return the layer names of the residual units in one block of the scale's WideResNet."""
        return [f"block{block}.layer.{unit}" for unit in range((self.networks.depth - 4) // 6)]

    def _archive_of(self, dataset: str) -> str:
        """Choose between the 160-pixel and the 320-pixel archive of Imagenette or Imagewoof.

        The config's choice comes first, then an archive that existing results use, then an archive
        in `data_dir`, and otherwise the smaller archive.
        """
        small, large = (f"{dataset}2-{side}" for side in (160, 320))
        if side := self.settings.large_images.archive:
            return small if side == 160 else large

        def preference(name: str) -> tuple[bool, bool]:
            is_used = any(RESULTS.glob(f"downloads/{name}-*.json"))
            return is_used, bool(locate(archive_named(name), self.settings.data_dir))

        return max(small, large, key=preference)

    def _source(self, name: str) -> Source:
        """Return an archive's spec, and refuse an unofficial copy unless samples are allowed."""
        archive = archive_named(name)
        copy = locate(archive, self.settings.data_dir)
        contents = identify(archive, copy) if copy else OFFICIAL
        if contents != OFFICIAL and not self.settings.datasets.allow_samples:
            raise RobustlensError(
                f"{copy} cannot be verified as the official dataset, which scale="
                f"{self.settings.scale} requires. Put {archive.url} in its place, or use "
                "scale=small."
            )
        return Source(name, contents)


def objective_of(
    loss: str,
    settings: Mapping[str, float],
    attack: Attack,
    clean_start: float,
    evaluation_mode: bool = False,
) -> Objective:
    """Return the training objective for `loss`. A setting that is left out has its default.

    `attack`, `clean_start` and `evaluation_mode` apply only if the loss uses an attack.
    """
    kind = LOSSES.find(loss)
    stored = {field.name for field in fields(Objective)}
    weights = {key: value for key, value in kind.completed(settings).items() if key in stored}
    if not kind.attacked:
        return Objective(kind.name, **weights)
    return Objective(
        kind.name, attack, clean_start=clean_start, evaluation_mode=evaluation_mode, **weights
    )

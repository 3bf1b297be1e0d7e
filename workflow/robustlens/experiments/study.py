"""The vocabulary of the catalogue: settings turned into specs of datasets, models and analyses."""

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
DIGITS_SIDE = 32  # where they stand in for a dataset of any fixed size


class Study:
    subject: Model | None = None  # If set, the bottleneck's targets study this network.
    distortion_factor = 1.0  # how many times larger than on CIFAR-10 an attack's changes are

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.networks = settings.networks
        self.threats: dict[str, Threat] = dict(settings.threats)
        self._datasets: dict[str, Dataset] = {}

    @cached_property
    def by_seed(self) -> "list[Study]":
        """A study for each of the config's `seeds`. They share what is known of the datasets."""
        studies = [Study(self.settings.with_seed(seed)) for seed in self.settings.training_seeds]
        for study in studies:
            study._datasets = self._datasets
        return studies

    def dataset(self, name: str = CIFAR10) -> Dataset:
        """Looked up on first use, so a copy that no target needs is neither read nor refused."""
        if name not in self._datasets:
            kind, large = DATASETS.find(name), self.settings.large_images
            size = kind.side or large.size
            if digits := self.settings.datasets.digits:
                size = DIGITS_SIDE if kind.side else size
                found = Dataset(DIGITS, None, size, digits, seed=kind.digits_seed)
            else:
                wanted = kind.archives if kind.side else [self._archive_of(kind.name)]
                first, *others = map(self._source, wanted)
                second, more = next(iter(others), None), tuple(others[1:])
                part = self.settings.datasets.cifar10_train_images if name == CIFAR10 else None
                found = Dataset(kind.name, first, size, part, test_source=second, more_sources=more)
            self._datasets[name] = found
        return self._datasets[name]

    def attack(
        self, threat: str, factor: float = 1, dataset: str = CIFAR10, training: bool = False
    ) -> Attack:
        chosen = self.threats[threat]
        if DATASETS[dataset].side is None and threat == "linf":
            chosen = self.settings.large_images.linf
        walk = chosen.training if training else chosen.evaluation
        variant = getattr(chosen, "variant", "reference")
        other_variant = None if variant == "reference" else variant
        return Attack(threat, chosen.eps * factor, walk.steps, walk.step_size, other_variant)

    def wrn(self, width: int | None = None) -> str:
        return f"wrn-{self.networks.depth}-{width or self.networks.width}"

    def model(
        self,
        threat: str | None = None,
        arch: str | None = None,
        factor: float = 1,
        dataset: str = CIFAR10,
        repeat: int = 0,
    ) -> Model:
        """Trained against `threat` at `factor` times its budget, or ordinarily without one."""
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
        """The robust counterpart of a standard model, by default the scale's own."""
        return self.trained_with("pgd", standard, attack)

    def trained_with(
        self, loss: str, standard: Model | None = None, attack: Attack | None = None
    ) -> Model:
        """A standard model's counterpart under `loss`, whose attack is by default l-inf."""
        attack, start = (
            attack or self.attack("linf", training=True),
            self.settings.training.clean_start,
        )
        objective = objective_of(loss, self.loss_settings(loss), attack, start)
        return with_current_code(replace(standard or self.model(), objective=objective))

    def loss_settings(self, loss: str) -> dict[str, Any]:
        """Those that the section `training` has keys for."""
        training = self.settings.training
        return {
            "pgd": {"clean_weight": training.clean_weight},
            "trades": {"divergence_weight": training.trades_beta},
            "augmix": {"divergence_weight": training.augmix_weight},
        }.get(loss, {})

    def imported(self, key: str) -> ImportedModel:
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
        counts = self.settings.evaluation
        images = counts.test_images if split == "test" else counts.train_images
        return Evaluation(model, images, attack, split)

    def activations(
        self, model: Network, attack: Attack | None = None, seed: int = 0
    ) -> Extraction:
        """Every tap of the final weights."""
        similarity, images = self.settings.similarity, self.settings.evaluation.test_images
        return Extraction(model, images, similarity.batch_size, similarity.passes, seed, attack)

    def raw_activations(self, model: Network) -> Extraction:
        similarity = self.settings.similarity
        images, batch_size = similarity.subspace_images, similarity.batch_size
        return Extraction(model, images, batch_size, activations="raw")

    def history(
        self, model: Model, layers: Sequence[str], attack: Attack | None = None
    ) -> Extraction:
        """A few taps after every epoch."""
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
        return [f"block{block}.layer.{unit}" for unit in range((self.networks.depth - 4) // 6)]

    def _archive_of(self, dataset: str) -> str:
        """Unless the config chooses: one in use, else one in `data_dir`, else the smaller."""
        small, large = (f"{dataset}2-{side}" for side in (160, 320))
        if side := self.settings.large_images.archive:
            return small if side == 160 else large

        def preference(name: str) -> tuple[bool, bool]:
            is_used = any(RESULTS.glob(f"downloads/{name}-*.json"))
            return is_used, bool(locate(archive_named(name), self.settings.data_dir))

        return max(small, large, key=preference)

    def _source(self, name: str) -> Source:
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
    """A setting that is left out has the loss's default. Only an attacked loss takes the rest."""
    kind = LOSSES.find(loss)
    stored = {field.name for field in fields(Objective)}
    weights = {key: value for key, value in kind.completed(settings).items() if key in stored}
    if not kind.attacked:
        return Objective(kind.name, **weights)
    return Objective(
        kind.name, attack, clean_start=clean_start, evaluation_mode=evaluation_mode, **weights
    )

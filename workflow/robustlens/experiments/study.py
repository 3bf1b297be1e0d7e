"""The vocabulary of the catalogue: settings turned into specs of datasets, models and analyses."""

from collections.abc import Sequence
from dataclasses import replace

from robustlens.datasets.sources import ARCHIVES, identify, locate
from robustlens.errors import RobustlensError
from robustlens.models.names import RESNET
from robustlens.settings import Settings, Threat
from robustlens.specs import (
    OFFICIAL,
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

CIFAR10 = "cifar10"
LARGE_DATASETS = ("imagenette", "imagewoof")
DATASETS = (CIFAR10, *LARGE_DATASETS, "svhn", "tiny-imagenet")


class Study:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.networks = settings.networks
        self.threats: dict[str, Threat] = dict(settings.threats)
        self._datasets: dict[str, Dataset] = {}

    def dataset(self, name: str = CIFAR10) -> Dataset:
        """Looked up on first use, so a copy that no target needs is neither read nor refused."""
        if name not in self._datasets:
            large = self.settings.large_images
            size = large.size if name in LARGE_DATASETS else 32
            if digits := self.settings.datasets.digits:
                found = Dataset("digits", None, size, digits, seed=DATASETS.index(name))
            elif name == "svhn":
                found = Dataset(
                    name, self._source("svhn-train"), test_source=self._source("svhn-test")
                )
            elif name in LARGE_DATASETS:
                found = Dataset(name, self._source(f"{name}2-{large.archive}"), size)
            else:
                found = Dataset(name, self._source(name), 64 if name == "tiny-imagenet" else size)
            self._datasets[name] = found
        return self._datasets[name]

    def attack(
        self, threat: str, factor: float = 1, dataset: str = CIFAR10, training: bool = False
    ) -> Attack:
        chosen = self.threats[threat]
        if dataset in LARGE_DATASETS and threat == "linf":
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
        if arch and RESNET.fullmatch(arch):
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
        )
        data, seed = self.dataset(dataset), training.seed + repeat
        model = Model(data, arch or self.wrn(), recipe, Objective(), TRAINING_REVISION, seed)
        if threat is None:
            return model
        return self.trained_against(self.attack(threat, factor, dataset, training=True), model)

    def trained_against(self, attack: Attack, standard: Model | None = None) -> Model:
        """The robust counterpart of a standard model, by default the scale's own."""
        training = self.settings.training
        objective = Objective("pgd", attack, training.clean_weight, 0, training.clean_start)
        return replace(standard or self.model(), objective=objective)

    def trades(self, arch: str) -> Model:
        pgd, beta = self.model("linf", arch), self.settings.training.trades_beta
        objective = replace(pgd.objective, name="trades", clean_weight=0, divergence_weight=beta)
        return replace(pgd, objective=objective)

    def augmix(self) -> Model:
        weight = self.settings.training.augmix_weight
        return replace(self.model(), objective=Objective("augmix", divergence_weight=weight))

    def imported(self, key: str) -> ImportedModel:
        entry = self.settings.robustbench.models[key]
        return ImportedModel(
            self.dataset(),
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

    def _source(self, name: str) -> Source:
        archive = ARCHIVES[name]
        copy = locate(archive, self.settings.data_dir)
        contents = identify(archive, copy) if copy else OFFICIAL
        if contents != OFFICIAL and not self.settings.datasets.allow_samples:
            raise RobustlensError(
                f"{copy} cannot be verified as the official dataset, which scale="
                f"{self.settings.scale} requires. Put {archive.url} in its place, or use "
                "scale=small."
            )
        return Source(name, contents)

"""The datasets, models and attacks of a user's config as specs."""

from pathlib import Path
from typing import Any

from robustlens.attacks import ATTACKS, PIXELS
from robustlens.datasets import DATASETS, DIGITS
from robustlens.datasets.own import open_images
from robustlens.errors import RobustlensError, known_name
from robustlens.experiments.study import CIFAR10, Study
from robustlens.models import OWN, check_architecture
from robustlens.models.factory_code import code_hash
from robustlens.registry.settings import differing
from robustlens.settings import Settings, own
from robustlens.settings.arguments import to_text
from robustlens.specs import Attack, Dataset, Network, OwnImages, OwnModel
from robustlens.specs.encoding import file_hash
from robustlens.storage import read_metadata
from robustlens.training import LOSSES

DIGITS_TO_TRAIN_ON = 1280  # where the scale names no number


class OwnStudy(Study):
    """Here a dataset is itself at every scale: digits never stand in for one."""

    def __init__(self, settings: Settings) -> None:
        real = settings.datasets.model_copy(update={"digits": None})
        super().__init__(settings.model_copy(update={"datasets": real}))
        self._digits = settings.datasets.digits or DIGITS_TO_TRAIN_ON
        self._networks: dict[tuple[str, str], Network] = {}
        self._doubts: dict[str, str] = {}

    def dataset(self, name: str = DIGITS) -> Dataset:
        described = self.settings.own.datasets
        name = known_name("dataset", name, [*described, *DATASETS])
        if name in described and name not in self._datasets:
            self._datasets[name], self._doubts[name] = _own_dataset(name, described[name])
        if name == DIGITS and name not in described:
            return Dataset(DIGITS, train_images=self._digits)
        return super().dataset(name)

    def network(self, name: str, dataset: str) -> Network:
        """A name that is not described is a training of the scale's own network."""
        described = {kind: own.Network(train=kind) for kind in own.trainings()}
        described |= self.settings.own.models
        name = known_name("model", name, described)
        if (name, dataset) not in self._networks:
            make = self._trained if described[name].train else self._imported
            self._networks[name, dataset] = make(name, described[name], self.dataset(dataset))
        return self._networks[name, dataset]

    def classifier(self, name: str, dataset: str) -> Network:
        """The network, where its answers will be held against the dataset's labels."""
        network = self.network(name, dataset)
        if isinstance(network, OwnModel) and (doubt := self._doubts.get(network.dataset.name)):
            raise RobustlensError(doubt)
        return network

    def attack(
        self, threat: str, factor: float = 1, dataset: str = CIFAR10, training: bool = False
    ) -> Attack:
        """`threats` holds for every dataset, so a model is attacked as it was trained."""
        return super().attack(threat, factor, CIFAR10, training)

    def chosen_attack(self, choice: own.AttackChoice) -> Attack:
        kind, changes = ATTACKS[choice.name], self.changes_in(choice)
        usual = {
            key: value
            for key, value in self._usual(choice.name).items()
            if changes.keys().isdisjoint(kind.settings[key].follows)
        }
        return Attack.of(choice.name, **usual | changes)

    def changes_in(self, choice: own.AttackChoice) -> dict[str, Any]:
        """The settings that make it another attack than its bare name does."""
        settings, usual = ATTACKS[choice.name].settings, self._usual(choice.name)
        usual = {key: one.default for key, one in settings.items()} | usual
        changes = differing(choice.settings, usual)
        return {
            key: value
            for key, value in choice.settings.items()
            if key in changes or changes.keys() & set(settings[key].follows)
        }

    def _usual(self, name: str) -> dict[str, Any]:
        """What the user leaves out is as under `threats`, and else as the attack declares it."""
        kind = ATTACKS[name]
        if name in self.threats:
            return self.attack(name).settings
        if kind.unit == PIXELS:
            return {"eps": self.threats["linf"].eps}
        return {"eps": kind.settings["eps"].default} if kind.has_budget else {}

    def _trained(self, name: str, model: own.Network, data: Dataset) -> Network:
        if data.own and not data.own.counts[0]:
            raise RobustlensError(
                f"{data.own.location} has no training images for '{name}'. Add a train split, or "
                "bring a checkpoint."
            )
        standard, training = self.model(None, model.arch, dataset=data.name), str(model.train)
        if training in LOSSES:
            return self.trained_with(training, standard)
        if training in self.threats:
            return self.model(training, model.arch, dataset=data.name)
        return self.trained_against(self.chosen_attack(own.AttackChoice(name=training)), standard)

    def _imported(self, name: str, model: own.Network, data: Dataset) -> Network:
        if (path := model.checkpoint) and not path.is_file():
            raise RobustlensError(f"There is no file {path}. Check own.models.{name}.checkpoint.")
        return OwnModel(
            data,
            OWN if model.factory else model.arch or _stored_architecture(name, path),
            name,
            file_hash(path) if path else "",
            model.factory,
            to_text(model.arguments),
            code_hash(model.factory, model.arguments) if model.factory else "",
            model.mean,
            model.std,
            str(path or ""),
        )


def _own_dataset(name: str, images: own.Images) -> tuple[Dataset, str]:
    found = open_images(images.path, images.classes, images.split == "val")
    height, width, _ = (
        (images.size,) * 3 if images.size else found.read("test", None, 1)[0][0].shape
    )
    if height != width:
        raise RobustlensError(f"The images of {images.path} are not square. Give their `size`.")
    named = images.classes or ()
    pairs = named.items() if isinstance(named, dict) else zip(named, range(len(named)), strict=True)
    source = OwnImages(
        found.checksum(),
        tuple(pairs),
        found.complete,
        images.mirror,
        images.split,
        bool(images.size),
        (found.count("train"), found.count("test")),
        str(images.path),
    )
    return Dataset(name, size=height, own=source), found.doubt


def _stored_architecture(name: str, path: Path | None) -> str:
    if path and path.suffix.lower() == ".safetensors" and (arch := read_metadata(path).get("arch")):
        return check_architecture(arch)
    raise RobustlensError(
        f"{path} does not name its architecture. Give own.models.{name} an arch or a factory."
    )

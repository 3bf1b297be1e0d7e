"""The datasets, models and attacks of a user's config as specs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robustlens.datasets import DATASETS, DIGITS
from robustlens.datasets.own import open_images
from robustlens.errors import RobustlensError, known_name
from robustlens.experiments.own.trainings import UsersStudy
from robustlens.models import OWN, check_architecture
from robustlens.models.factory_code import code_hash, trained_code
from robustlens.registry.settings import differing
from robustlens.settings import Settings, own
from robustlens.settings.trainings import Run, read_sweep, trainings
from robustlens.specs import Dataset, Network, OwnImages, OwnModel, Start
from robustlens.specs.arguments import to_text
from robustlens.specs.encoding import file_hash
from robustlens.storage import read_metadata
from robustlens.training import with_current_code

DIGITS_TO_TRAIN_ON = 1280  # where the scale names no number


@dataclass(frozen=True)
class Variant:
    """A model at one value of each of its `swept` keys, with a network for each seed."""

    name: str
    swept: dict[str, Any]
    networks: list[Network]


class OwnStudy(UsersStudy):
    """Here a dataset is itself at every scale: digits never stand in for one."""

    def __init__(self, settings: Settings) -> None:
        real = settings.datasets.model_copy(update={"digits": None})
        super().__init__(settings.model_copy(update={"datasets": real}))
        self._digits = settings.datasets.digits or DIGITS_TO_TRAIN_ON
        self._runs: dict[tuple[str, str], list[tuple[Run, Network]]] = {}
        self._doubts: dict[str, str] = {}

    def dataset(self, name: str = DIGITS) -> Dataset:
        described = self.settings.own.datasets
        name = known_name("dataset", name, [*described, *DATASETS])
        if name in described and name not in self._datasets:
            self._datasets[name], self._doubts[name] = _own_dataset(name, described[name])
        if name == DIGITS and name not in described:
            return Dataset(DIGITS, train_images=self._digits)
        return super().dataset(name)

    def variants(self, name: str, dataset: str, where: Run | None = None) -> list[Variant]:
        """One for each combination of the swept keys but the seed, of those that match `where`.

        A name that is not described is a training of the scale's own network.
        """
        described = self.settings.own.models
        name = known_name("model", name, [*described, *trainings()])
        model = described.get(name) or own.Network(train=read_sweep(name))
        if (name, dataset) not in self._runs:
            data = self.dataset(dataset)
            self._runs[name, dataset] = (
                self._trained(name, model, data)
                if model.train
                else [(Run(), self._imported(name, model, data))]
            )
        swept = list(model.train.swept) if model.train else []
        wanted = {key: one for key, one in (where or Run()).given.items() if key in swept}
        groups: dict[str, Variant] = {}
        for run, network in self._runs[name, dataset]:
            if not differing(wanted, run.given):
                values = {key: getattr(run, key) for key in swept if key != "seed"}
                groups.setdefault(repr(values), Variant(name, values, [])).networks.append(network)
        if not groups:
            raise RobustlensError(
                f"No run of {name} has the {' and '.join(wanted)} that `where` gives."
            )
        return list(groups.values())

    def network(self, name: str, dataset: str, where: Run | None = None) -> Network:
        """The one run that a panel about a single network shows."""
        first, *others = self.variants(name, dataset, where)
        self.check_where([first.name], where or Run())
        if others or first.networks[1:]:
            keys = ", ".join(
                f"{key}: ..." for key in [*first.swept, *["seed"] * bool(first.networks[1:])]
            )
            raise RobustlensError(
                f"{name} is a sweep, and this panel shows one network. Choose it with "
                f"`where: {{{keys}}}`."
            )
        return first.networks[0]

    def check_where(self, names: Sequence[str], where: Run) -> None:
        """A key that chooses nothing would put its value on a network that does not have it."""
        sweeps = (one.train for name in names if (one := self.settings.own.models.get(name)))
        swept = {key for sweep in sweeps if sweep for key in sweep.swept}
        if idle := sorted(where.given.keys() - swept):
            raise RobustlensError(
                f"`where` gives {idle[0]}, which {' or '.join(names)} does not sweep. Leave it out."
            )

    def classifier(self, network: Network) -> Network:
        """The network, where its answers will be held against the dataset's labels."""
        if isinstance(network, OwnModel) and (doubt := self._doubts.get(network.dataset.name)):
            raise RobustlensError(doubt)
        return network

    def _trained(self, name: str, model: own.Network, data: Dataset) -> list[tuple[Run, Network]]:
        assert model.train is not None
        if data.own and not data.own.counts[0]:
            raise RobustlensError(
                f"{data.own.location} has no training images for '{name}'. Add a train split, or "
                "bring a checkpoint."
            )
        path, arch = _checkpoint_of(name, model), model.arch
        if path and not (arch or model.factory):
            arch = _stored_architecture(name, path)
        standard = self.model(None, arch, dataset=data.name)
        start = Start(
            model.factory,
            to_text(model.arguments),
            trained_code(model.factory) if model.factory else "",
            file_hash(path) if path else "",
            model.mean,
            model.std,
            str(path or ""),
        )
        if start != Start():
            standard = replace(standard, arch=OWN if model.factory else standard.arch, start=start)
        try:
            runs = list(model.train.runs())
            return [(run, with_current_code(self.trained_by(run, standard))) for run in runs]
        except RobustlensError as error:
            raise RobustlensError(f"In the training of {name}: {error}") from None

    def _imported(self, name: str, model: own.Network, data: Dataset) -> Network:
        path = _checkpoint_of(name, model)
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


def _checkpoint_of(name: str, model: own.Network) -> Path | None:
    if (path := model.checkpoint) and not path.is_file():
        raise RobustlensError(f"There is no file {path}. Check own.models.{name}.checkpoint.")
    return path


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

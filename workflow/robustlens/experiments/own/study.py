"""Turns the datasets, models and attacks of a user's config into specs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from robustlens.datasets import DATASETS, DIGITS
from robustlens.datasets.own.collection import open_images
from robustlens.errors import RobustlensError, known_name
from robustlens.experiments.own.checkpoints import LocatedCheckpoint
from robustlens.experiments.own.trainings import UsersStudy
from robustlens.experiments.study import CIFAR10
from robustlens.identity.code import UsersCode
from robustlens.models import OWN, PROMPT
from robustlens.registry.settings import changed_settings
from robustlens.runtime.reading.traits import NO_CLASSIFIER
from robustlens.settings import Settings, own
from robustlens.settings.trainings import Run, Where, read_sweep, trainings
from robustlens.specs import Dataset, Model, Network, OwnImages, OwnModel, Start
from robustlens.specs.arguments import to_text
from robustlens.training import with_current_code

DIGITS_TO_TRAIN_ON = 1280  # generated images, if the scale sets no number of digits
# This side, in pixels, only estimates a job's resources. The images get the side that their model
# asks for.
PRETRAINED_SIDE = 224


@dataclass(frozen=True)
class Variant:
    """A `Variant` is a model at one value of each `swept` key, with a network for each seed."""

    name: str
    swept: dict[str, Any]
    networks: list[Network]


class OwnStudy(UsersStudy):
    """An `OwnStudy` makes the specs for the datasets and models under the config's `own` section.

    A dataset is used whole at every scale, and generated digits never stand in for it.
    """

    def __init__(self, settings: Settings) -> None:
        real = settings.datasets.model_copy(update={"digits": None, "cifar10_train_images": None})
        super().__init__(settings.model_copy(update={"datasets": real}))
        self._digits = settings.datasets.digits or DIGITS_TO_TRAIN_ON
        self._runs: dict[tuple[str, str], list[tuple[Where, Network]]] = {}
        self._class_order_warnings: dict[str, str] = {}
        self._own: dict[str, Dataset] = {}

    def dataset(self, name: str = DIGITS) -> Dataset:
        """Return the user's own dataset called `name`, or else the built-in dataset."""
        described = self.settings.own.datasets
        name = known_name("dataset", name, [*described, *DATASETS])
        if name in described and name not in self._datasets:
            self._datasets[name] = _at_its_size(self._unsized(name), described[name])
        if name == DIGITS and name not in described:
            return Dataset(DIGITS, train_images=self._digits)
        return super().dataset(name)

    def _unsized(self, name: str) -> Dataset:
        """Return the spec of a user's dataset before its image size is set."""
        if name not in self._own:
            self._own[name], self._class_order_warnings[name] = _own_dataset(
                name, self.settings.own.datasets[name]
            )
        return self._own[name]

    def _dataset_for(self, model: own.ModelEntry, name: str, source: LocatedCheckpoint) -> Dataset:
        """Return the dataset `name` as `model` takes it.

        A model that has its own preprocessing or labels gets a separately prepared copy.
        """
        described, fitting = self.settings.own.datasets, source.fitting(model)
        name = known_name("dataset", name, [*described, *DATASETS])
        if fitting is None:
            return self.dataset(name)
        crops = bool(fitting.factory or fitting.location) and not (
            name in described and described[name].size
        )
        whole = self._unsized(name) if crops and name in described else self.dataset(name)
        size = PRETRAINED_SIDE if crops else whole.size
        return replace(whole, size=size, fitting=replace(fitting, crops=crops))

    def variants(self, name: str, dataset: str, where: Where | None = None) -> list[Variant]:
        """Return the variants of the model `name` that match `where`.

        There is a variant for each combination of the swept keys other than the seed. A name that
        is in neither `own.models` nor RobustBench's list names a way to train the scale's own
        network.
        """
        name, model = self._described(name)
        if (name, dataset) not in self._runs:
            self._runs[name, dataset] = self._all_runs(name, model, dataset)
        swept = _swept_keys(model) if model else []
        conditions = {key: value for key, value in (where or Where()).given.items() if key in swept}
        groups: dict[str, Variant] = {}
        for run, network in self._runs[name, dataset]:
            if not changed_settings(conditions, run.given):
                values = {key: getattr(run, key) for key in swept if key != "seed"}
                groups.setdefault(repr(values), Variant(name, values, [])).networks.append(network)
        if not groups:
            raise RobustlensError(
                f"No run of {name} has the {' and '.join(conditions)} that `where` gives."
            )
        return list(groups.values())

    def _described(self, name: str) -> tuple[str, own.ModelEntry | None]:
        """Return a model's canonical name and its config entry. RobustBench's have no entry."""
        described, published = self.settings.own.models, self.settings.robustbench.models
        name = known_name("model", name, [*described, *trainings(), *published])
        if name in described or name not in published:
            return name, described.get(name) or own.ModelEntry(train=read_sweep(name))
        return name, None

    def _all_runs(
        self, name: str, model: own.ModelEntry | None, dataset: str
    ) -> list[tuple[Where, Network]]:
        """Return every network of a model, each with the values of the keys that select it."""
        if model is None:
            return [(Where(), self._published(name, dataset))]
        if model.start:
            return self._continued(name, model, dataset)
        source = LocatedCheckpoint.of(name, model)
        data = self._dataset_for(model, dataset, source)
        if not model.train:
            return [(Where(), self._imported(name, model, data, source))]
        return [
            (Where.model_construct(**run.given, arch=arch), network)
            for arch in model.arch or [None]
            for single in [model.model_copy(update={"arch": arch and (arch,)})]
            for run, network in self._trained(name, single, data, source)
        ]

    def _published(self, name: str, dataset: str) -> Network:
        if (data := self.dataset(dataset)).name != CIFAR10 or data.own:
            raise RobustlensError(f"RobustBench's {name} is for the dataset cifar10 only.")
        return self.imported(name)

    def _continued(
        self, name: str, model: own.ModelEntry, dataset: str
    ) -> list[tuple[Where, Network]]:
        """Return the runs of a model whose `start` names another model.

        Each run starts from that other model or, if that model sweeps seeds, from its run with the
        same seed.
        """
        lineage, (first, root) = [name], (name, model)
        while root.start:
            first, earlier = self._described(root.start)
            if first in lineage or earlier is None:
                raise RobustlensError(
                    f"{name} cannot start from {first}. Name another model of own.models, which "
                    "does not itself start from this one."
                )
            lineage, root = [*lineage, first], earlier
        if root.head or root.restrict:
            raise RobustlensError(
                f"{name} cannot start from {first}, which has a head or `restrict`."
            )
        built = root.model_copy(update={"train": model.train, "arch": root.arch and root.arch[:1]})
        runs = self._all_runs(name, built, dataset)
        if len(lineage) == 2 and not root.train:  # `runs` start from root's checkpoint already.
            return runs
        parents = self.variants(lineage[1], dataset)
        by_seed = {
            parent.seed: parent for parent in parents[0].networks if isinstance(parent, Model)
        }
        continued: list[tuple[Where, Network]] = []
        for run, network in runs:
            assert isinstance(network, Model)
            parent = (
                next(iter(by_seed.values())) if len(by_seed) == 1 else by_seed.get(network.seed)
            )
            if parents[1:] or parent is None:
                raise RobustlensError(
                    f"{name} starts from {lineage[1]}, which is a sweep. Only its seeds may be "
                    f"swept, and they must include those of {name}."
                )
            continued.append((run, with_current_code(replace(network, parent=parent))))
        return continued

    def networks_of(self, name: str, dataset: str) -> list[Network]:
        """Return all networks of the model `name`, over its variants and seeds."""
        return [network for variant in self.variants(name, dataset) for network in variant.networks]

    def network(self, name: str, dataset: str, where: Where | None = None) -> Network:
        """Return the one network that `where` selects, for a panel that shows a single network."""
        first, *others = self.variants(name, dataset, where)
        self.check_where([first.name], where or Where())
        if others or first.networks[1:]:
            keys = ", ".join(
                f"{key}: ..." for key in [*first.swept, *["seed"] * bool(first.networks[1:])]
            )
            raise RobustlensError(
                f"{name} is a sweep, and this panel shows one network. Choose it with "
                f"`where: {{{keys}}}`."
            )
        return first.networks[0]

    def check_where(self, names: Sequence[str], where: Where) -> None:
        """Refuse a key of `where` that none of the models in `names` sweeps.

        Such a key would select nothing, and would label a network with a value that it does not
        have.
        """
        models = filter(None, map(self.settings.own.models.get, names))
        swept = {key for model in models for key in _swept_keys(model)}
        if unswept := sorted(where.given.keys() - swept):
            raise RobustlensError(
                f"`where` gives {unswept[0]}, which {' or '.join(names)} does not sweep. "
                "Leave it out."
            )

    def classifier(self, network: Network) -> Network:
        """Return `network`, after checking that its predictions can be scored against the labels.

        It refuses an encoder, and a user's model whose order of classes may not be the dataset's.
        """
        if isinstance(network, OwnModel) and network.is_encoder:
            raise RobustlensError(NO_CLASSIFIER.format(network.name))
        # The order of the classes does not matter to a pretrained model, which names its classes,
        # or to a linear probe, which is fitted to the dataset's labels.
        relies_on_order = isinstance(network, OwnModel) and not (
            network.origin or network.head == "linear"
        )
        if relies_on_order and (warning := self._class_order_warnings.get(network.dataset.name)):
            raise RobustlensError(warning)
        return network

    def _trained(
        self, name: str, model: own.ModelEntry, data: Dataset, source: LocatedCheckpoint
    ) -> list[tuple[Run, Network]]:
        """Return each run of the model's `train` sweep, with the spec of its network."""
        assert model.train is not None
        _check_has_training_images(name, data)
        arch = source.architecture(model) if source.path or model.factory else model.only_arch
        standard = replace(
            self.model(None, None if arch == OWN else arch, dataset=DIGITS), dataset=data
        )
        start = Start(
            model.factory,
            to_text(model.arguments),
            UsersCode(model.factory).definition if model.factory else "",
            source.contents,
            model.mean,
            model.std,
            str(source.path or ""),
        )
        if start != Start():
            standard = replace(standard, arch=arch or standard.arch, start=start)
        try:
            trained = [(run, self.trained_by(run, standard)) for run in model.train.runs()]
            return [(run, self._finished(spec, run, model, source)) for run, spec in trained]
        except RobustlensError as error:
            raise RobustlensError(f"In the training of {name}: {error}") from None

    def _finished(
        self, spec: Model, run: Run, model: own.ModelEntry, source: LocatedCheckpoint
    ) -> Model:
        """Complete a model's spec with its mirroring, its extra dataset and the key of its code.

        Mirroring can change the label of a digit or an X-ray, so a user's images are mirrored only
        if their entry allows it.
        """
        described = self.settings.own.datasets.get(spec.dataset.name)
        if described and described.mirror is None and spec.recipe.augment:
            spec = replace(spec, recipe=replace(spec.recipe, mirror=False))
        return with_current_code(replace(spec, extra=self._extra(run, model, source)))

    def _extra(self, run: Run, model: own.ModelEntry, source: LocatedCheckpoint) -> Dataset | None:
        """Return the dataset of extra training images that the run mixes in, if there is any."""
        extra = self.completed(run).extra
        if not (extra and extra.share):
            return None
        if extra.dataset not in [*self.settings.own.datasets, *DATASETS]:
            raise RobustlensError(
                f"`extra` needs a dataset, and own.datasets has no '{extra.dataset or ''}'. Add "
                "it, or give `extra: {share: 0}` to train without."
            )
        return self._dataset_for(model, extra.dataset, source)

    def _imported(
        self, name: str, model: own.ModelEntry, data: Dataset, source: LocatedCheckpoint
    ) -> Network:
        """Return the spec of a user's model that is loaded instead of trained."""
        if model.head == "linear":
            _check_has_training_images(name, data)
        return OwnModel(
            data,
            source.architecture(model),
            name,
            source.contents,
            model.factory,
            to_text(model.arguments),
            UsersCode(model.factory, to_text(model.arguments)).whole if model.factory else "",
            model.mean,
            model.std,
            str(source.path or ""),
            model.head or ("restricted" if model.restrict else ""),
            source.is_encoder and not model.head,
            source.origin,
            (model.prompts or (PROMPT,)) if model.head == "zero-shot" else (),
        )


def _swept_keys(model: own.ModelEntry) -> list[str]:
    return ["arch"] * model.sweeps_arch + list(model.train.swept if model.train else ())


def _check_has_training_images(name: str, data: Dataset) -> None:
    if data.own and not data.own.counts[0]:
        raise RobustlensError(
            f"{data.own.location} has no training images for '{name}'. Add a train split, or "
            "bring a trained classifier."
        )


def _at_its_size(dataset: Dataset, images: own.DatasetEntry) -> Dataset:
    """Set the dataset's image size as the user gave it, or else from the first test image."""
    if images.size:
        return replace(dataset, size=images.size)
    collection = open_images(images.path, images.classes, images.split == "val")
    _, height, width, _ = collection.read("test", None, 1)[0].shape
    if height != width:
        raise RobustlensError(f"The images of {images.path} are not square. Give their `size`.")
    return replace(dataset, size=height)


def _own_dataset(name: str, images: own.DatasetEntry) -> tuple[Dataset, str]:
    """Return the spec of a user's dataset, and a warning if its order of classes is ambiguous."""
    collection = open_images(images.path, images.classes, images.split == "val")
    named = images.classes or ()
    pairs = named.items() if isinstance(named, dict) else zip(named, range(len(named)), strict=True)
    source = OwnImages(
        collection.checksum(),
        tuple(pairs),
        collection.complete,
        images.mirror is not False,
        images.split,
        bool(images.size),
        (collection.count("train"), collection.count("test")),
        len(collection.classes),
        str(images.path),
    )
    return Dataset(name, own=source), collection.order_ambiguity

"""Defines the specs of networks, whether trained here, published or a user's own."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from robustlens.specs.attacks import Attack
from robustlens.specs.datasets import Dataset
from robustlens.specs.encoding import NOT_IN_DIGEST, Spec
from robustlens.specs.results import RESULTS, Download, Result, without_module

PROGRESS_IMAGES = 1000  # the most validation images, if no figure tracks the training by epoch

# Raise this when a release changes what every training computes: all models are then trained anew,
# beside the old ones. A loss, attack, schedule or architecture has a revision of its own.
TRAINING_REVISION = 1


@dataclass(frozen=True)
class Checkpoint(Download):
    """A `Checkpoint` is the download of an `ImportedModel`'s weights."""

    rule = "download_checkpoint"

    key: str
    threat: str
    arch: str
    drive_id: str = field(default="", metadata=NOT_IN_DIGEST)

    @property
    def path(self) -> Path:
        return RESULTS / "downloads" / "checkpoints" / f"{self.key}-{self.digest}.json"


@dataclass(frozen=True)
class Recipe(Spec):
    """A `Recipe` sets a training's optimiser, schedule, augmentation and validation.

    The full training state is saved after each of `branch_epochs`, so that a run with a `Freeze`
    can start from there.
    """

    epochs: int
    batch_size: int
    schedule: str
    learning_rate: float
    momentum: float
    weight_decay: float
    validation_images: int
    branch_epochs: tuple[int, ...] = field(default=(), metadata=NOT_IN_DIGEST)
    snapshots: bool = True  # whether the weights are saved after every epoch
    optimiser: str = "sgd"
    lowest_momentum: float | None = None  # Momentum falls to this as the rate rises to its peak.
    augment: bool = True  # by random crops and, if the dataset allows them, mirror images
    averaging: float = 0.0  # the decay of a moving average that replaces the final weights
    held_out: int = 0  # how many training images are set aside to choose the best epoch
    most_held_out: float = 0.0  # if set, the largest share of the images that may be held out
    nesterov: bool = False
    second_beta: float = 0.999  # Adam's beta2
    no_decay: str = "none"  # the weights that are not decayed: "norms", "biases" or "vectors"
    warm_up: float = 0.0  # the share of the steps over which the learning rate rises
    mirror: bool = True  # whether crops are mirrored, where the dataset allows it
    padding: str = "zeros"  # or "reflect", for random crops
    rand_augment: int = 0  # RandAugment's magnitude
    erasing: float = 0.0  # the probability that a part of an image is erased
    cutmix: bool = False
    mixup: float = 0.0  # mixup's alpha
    label_smoothing: float = 0.0
    extra_share: float = 0.0  # the share of each batch that comes from the model's `extra` dataset
    precision: str = ""  # If empty, it is bfloat16 for our architectures and float32 for others.
    gpus: int = field(default=1, metadata=NOT_IN_DIGEST)  # processes that share each batch
    # Whether any figure tracks the training from epoch to epoch. An untracked training saves no
    # snapshot or branch, and is validated only to show progress. The weights are the same.
    watched: bool = field(default=True, metadata=NOT_IN_DIGEST)

    @property
    def validated(self) -> int:
        """Return the number of images that are validated after each epoch."""
        return (
            self.validation_images if self.watched else min(self.validation_images, PROGRESS_IMAGES)
        )


@dataclass(frozen=True)
class Objective(Spec):
    """An `Objective` names a loss of `training.LOSSES`, with its attacks and settings.

    `clean_start` is the share of all steps that are taken without an attack, at the start.
    """

    name: str = "standard"
    attack: Attack | None = None
    clean_weight: float = 0.0
    divergence_weight: float = 0.0
    clean_start: float = 0.0
    evaluation_mode: bool = False  # whether the network is in evaluation mode while attacked
    settings: str = "{}"  # JSON, of the loss's settings that have no field here
    more_attacks: tuple[Attack, ...] = ()  # for a loss that trains against several threats
    weight_perturbation: float = 0.0  # AWP's budget, as a share of each weight's norm
    # Whether an attack in training mode leaves the running statistics of batch norms unchanged.
    keeps_statistics: bool = False
    eps_warm_up: float = 0.0  # the share of the steps over which the attack's budget rises

    @property
    def attacks(self) -> tuple[Attack, ...]:
        """Return all the attacks that the loss trains against."""
        return (self.attack, *self.more_attacks) if self.attack else ()


@dataclass(frozen=True)
class Start(Spec):
    """A `Start` says how a user's network is built and initialised for training.

    `contents` is a hash of the checkpoint that the training starts from.
    """

    factory: str | None = None
    arguments: str = "{}"
    code: str = ""  # a hash of the factory's code
    contents: str = ""
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    location: str = field(default="", metadata=NOT_IN_DIGEST)


@dataclass(frozen=True)
class Freeze(Spec):
    """A `Freeze` continues the unfrozen run from `epoch`, and trains `module` no further."""

    module: str
    epoch: int


class Network(Result):
    """A `Network` is a result whose weights lie in a folder.

    The job declares only a receipt as its output, so that Snakemake never deletes the weights.
    """

    dataset: Dataset
    arch: str

    @property
    def folder(self) -> Path:
        """Return the folder that holds the network's weights and records."""
        raise NotImplementedError

    @property
    def path(self) -> Path:
        return self.folder / "receipt.json"


@dataclass(frozen=True)
class Model(Network):
    """A `Model` is a network that the pipeline trains.

    `code` is empty unless a component of the training is revised, edited or new. It is part of the
    model's name but not of its seed, so a model with an edited loss starts from the same weights.
    """

    rule = "train_model"

    dataset: Dataset
    arch: str
    recipe: Recipe
    objective: Objective
    revision: int
    seed: int = 0
    freeze: Freeze | None = None
    code: str = ""
    start: Start | None = None
    extra: Dataset | None = None  # more images, such as generated ones
    parent: "Model | None" = None  # the model whose final weights this training starts from

    @property
    def label(self) -> str:
        """Return the loss's name or, for the PGD loss, the name of the training attack."""
        objective = self.objective
        return (
            objective.attack.name
            if objective.attack and objective.name == "pgd"
            else objective.name
        )

    @property
    def folder(self) -> Path:
        return (
            RESULTS
            / "models"
            / self.dataset.name
            / self.arch
            / f"{without_module(self.label)}-{self.digest}"
        )

    @property
    def unfrozen(self) -> "Model":
        """Return the same model without its `freeze`, which is the run that it branches from."""
        return replace(self, freeze=None)

    @property
    def needs(self) -> tuple[Result, ...]:
        unfrozen = self.unfrozen if self.freeze else None
        return tuple(need for need in (self.dataset, self.extra, self.parent, unfrozen) if need)


@dataclass(frozen=True)
class ImportedModel(Network):
    """An `ImportedModel` is a RobustBench model, used only if it reaches its published accuracy."""

    rule = "import_model"

    dataset: Dataset
    arch: str
    key: str
    threat: str
    clean_accuracy: float  # published, in percent
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    drive_id: str = field(default="", metadata=NOT_IN_DIGEST)

    @property
    def folder(self) -> Path:
        return RESULTS / "imported" / self.dataset.name / self.arch / f"{self.key}-{self.digest}"

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.key, self.threat, self.arch, self.drive_id)

    @property
    def needs(self) -> tuple[Result, ...]:
        return self.dataset, self.checkpoint


@dataclass(frozen=True)
class OwnModel(Network):
    """An `OwnModel` is a user's network that is imported without training.

    `contents` is a hash of its checkpoint, and `code` is a hash of its factory. `head` is "linear"
    for a linear probe, "zero-shot" for a head made from `prompts`, or "restricted" to keep only the
    logits of the dataset's classes. `origin` is a pretrained model's name and revision.
    """

    rule = "import_model"

    dataset: Dataset
    arch: str
    name: str
    contents: str
    factory: str | None = None
    arguments: str = "{}"  # as specs/arguments.py writes them
    code: str = ""
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    location: str = field(default="", metadata=NOT_IN_DIGEST)
    head: str = ""
    is_encoder: bool = False
    origin: str = field(default="", metadata=NOT_IN_DIGEST)
    prompts: tuple[str, ...] = ()

    @property
    def folder(self) -> Path:
        return RESULTS / "imported" / self.dataset.name / self.arch / f"{self.name}-{self.digest}"

    @property
    def needs(self) -> tuple[Result, ...]:
        return (self.dataset,)

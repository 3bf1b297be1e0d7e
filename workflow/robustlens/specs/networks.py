"""The specs of networks, be they trained here, published or a user's own."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from robustlens.specs.attacks import Attack
from robustlens.specs.datasets import Dataset
from robustlens.specs.encoding import NOT_IN_DIGEST, Spec
from robustlens.specs.results import RESULTS, Download, Result, without_module

PROGRESS_IMAGES = 1000  # validation images, in a training that no figure follows

# Raise this when a release changes what every training computes: all models are then trained anew,
# beside the old ones. A loss, attack, schedule or architecture has a revision of its own.
TRAINING_REVISION = 1


@dataclass(frozen=True)
class Checkpoint(Download):
    """The file of an `ImportedModel`."""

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
    """The optimiser and its schedule. Its state is kept after each of `branch_epochs`."""

    epochs: int
    batch_size: int
    schedule: str
    learning_rate: float
    momentum: float
    weight_decay: float
    validation_images: int
    branch_epochs: tuple[int, ...] = field(default=(), metadata=NOT_IN_DIGEST)
    snapshots: bool = True  # of the weights after every epoch
    optimiser: str = "sgd"
    lowest_momentum: float | None = None  # Momentum falls to this as the rate rises to its peak.
    augment: bool = True  # by random crops and, if the dataset allows them, mirror images
    averaging: float = 0.0  # the decay of a moving average of the weights, which is then kept
    held_out: int = 0  # training images on which the epoch to keep is chosen
    most_held_out: float = 0.0  # if set, the largest share of the images that may be held out
    nesterov: bool = False
    second_beta: float = 0.999  # Adam's
    no_decay: str = "none"  # the weights that are not decayed: "norms", "biases" or "vectors"
    warm_up: float = 0.0  # the share of the steps over which the rate rises
    mirror: bool = True  # whether crops are mirrored, where the dataset allows it
    padding: str = "zeros"  # or "reflect", for random crops
    rand_augment: int = 0  # its magnitude
    erasing: float = 0.0  # the probability that a part of an image is erased
    cutmix: bool = False
    mixup: float = 0.0  # its alpha
    label_smoothing: float = 0.0
    extra_share: float = 0.0  # of each batch, which comes from the model's `extra` dataset
    precision: str = ""  # If empty, it is bfloat16 for our architectures and float32 for others.
    gpus: int = field(default=1, metadata=NOT_IN_DIGEST)  # processes that share each batch
    # Whether any figure follows it from epoch to epoch. If none does, it keeps no snapshot or
    # branch, and is validated only to show its progress. Its weights are the same either way.
    watched: bool = field(default=True, metadata=NOT_IN_DIGEST)

    @property
    def validated(self) -> int:
        return (
            self.validation_images if self.watched else min(self.validation_images, PROGRESS_IMAGES)
        )


@dataclass(frozen=True)
class Objective(Spec):
    """A loss of `training.LOSSES`, with its settings. `clean_start` is a share of all steps."""

    name: str = "standard"
    attack: Attack | None = None
    clean_weight: float = 0.0
    divergence_weight: float = 0.0
    clean_start: float = 0.0
    evaluation_mode: bool = False  # the network's mode while it is attacked
    settings: str = "{}"  # JSON, of those that have no field here
    more_attacks: tuple[Attack, ...] = ()  # for a loss that trains against several threats
    weight_perturbation: float = 0.0  # AWP's, as a share of each weight's norm
    keeps_statistics: bool = False  # whether an attack in training mode leaves the running ones
    eps_warm_up: float = 0.0  # the share of the steps over which the attack's budget rises

    @property
    def attacks(self) -> tuple[Attack, ...]:
        return (self.attack, *self.more_attacks) if self.attack else ()


@dataclass(frozen=True)
class Start(Spec):
    """How a user's network is built for training. `contents` is a hash of its checkpoint."""

    factory: str | None = None
    arguments: str = "{}"
    code: str = ""  # a hash of the factory
    contents: str = ""
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    location: str = field(default="", metadata=NOT_IN_DIGEST)


@dataclass(frozen=True)
class Freeze(Spec):
    """Take over the unfrozen run's state after `epoch`, and train `module` no further."""

    module: str
    epoch: int


class Network(Result):
    """Weights in a folder. The job's one output is a receipt, so Snakemake never deletes them."""

    dataset: Dataset
    arch: str

    @property
    def folder(self) -> Path:
        raise NotImplementedError

    @property
    def path(self) -> Path:
        return self.folder / "receipt.json"


@dataclass(frozen=True)
class Model(Network):
    """`code` is empty unless a component of its training is revised, edited or new.

    It names the model and does not seed it, so an edited loss starts from the same weights.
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
    parent: "Model | None" = None  # the model whose final weights are this one's first

    @property
    def label(self) -> str:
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
        return replace(self, freeze=None)

    @property
    def needs(self) -> tuple[Result, ...]:
        unfrozen = self.unfrozen if self.freeze else None
        return tuple(need for need in (self.dataset, self.extra, self.parent, unfrozen) if need)


@dataclass(frozen=True)
class ImportedModel(Network):
    """A RobustBench checkpoint. It is used only if it reaches the published accuracy."""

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
    """A user's network. `contents` is a hash of its checkpoint, and `code` of its factory.

    `head` is "linear" for a probe, "zero-shot" by its `prompts`, or "restricted" to the dataset's
    classes. `origin` is a pretrained model's name and revision.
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

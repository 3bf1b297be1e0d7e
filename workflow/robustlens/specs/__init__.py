"""Frozen descriptions of everything costly. A result's path follows from its spec alone.

A default here is part of the stored format: changing one would give old results a new meaning.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar

from robustlens.specs.encoding import NOT_IN_DIGEST, Spec

RESULTS = Path("results")
DOCTORS_REPORT = RESULTS / "doctor" / "report.json"
OFFICIAL = "official"
GLANCED_AT = 1000  # validation images, in a training that no figure follows

# Raise this when a release changes what every training computes: all models are then trained anew,
# beside the old ones. A loss, attack, schedule or architecture has a revision of its own.
TRAINING_REVISION = 1


class Result(Spec):
    """A spec that one job turns into one file."""

    rule: ClassVar[str]  # the name of the job's rule, and of its module in pipeline/stages/

    @property
    def path(self) -> Path:
        raise NotImplementedError

    @property
    def needs(self) -> tuple["Result", ...]:
        """The results that the job reads."""
        return ()


def with_upstream(result: Result, seen: set[Path]) -> Iterator[Result]:
    """The result and all that it rests on, leaving out and extending the paths in `seen`."""
    if result.path not in seen:
        seen.add(result.path)
        yield result
        for needed in result.needs:
            yield from with_upstream(needed, seen)


def _short(component: str) -> str:
    """In a file's name, a plug-in goes without its module."""
    return component.rpartition(":")[2]


class Download(Result):
    """Files from elsewhere. The job's output is a receipt, since they may lie in `data_dir`."""


@dataclass(frozen=True)
class Source(Download):
    """A dataset's raw files. `contents` is a hash of them unless they are the official ones."""

    rule = "download_dataset"

    name: str
    contents: str = OFFICIAL

    @property
    def path(self) -> Path:
        return RESULTS / "downloads" / f"{self.name}-{self.digest}.json"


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
class OwnImages(Spec):
    """A user's class folders or .npz file, known by the hash `contents` wherever they lie."""

    contents: str
    # Names and outputs, if the user gave any. `contents` covers what follows from them.
    classes: tuple[tuple[str, int], ...] = field(default=(), metadata=NOT_IN_DIGEST)
    complete: bool = True  # whether a model must have these classes and no others
    mirror: bool = True
    split: str = field(default="test", metadata=NOT_IN_DIGEST)
    resized: bool = field(default=True, metadata=NOT_IN_DIGEST)
    counts: tuple[int, int] = field(default=(0, 0), metadata=NOT_IN_DIGEST)  # training and test
    class_count: int = field(default=10, metadata=NOT_IN_DIGEST)
    location: str = field(default="", metadata=NOT_IN_DIGEST)


@dataclass(frozen=True)
class Fitting(Spec):
    """A dataset as one model takes it: with its crop, and with labels that are its outputs.

    The model is a factory's, or the pretrained one at `location`. `contents` is a hash of what it
    says of its input. `labels` are "outputs", "restricted" to those of this dataset, or "own".
    """

    contents: str = ""
    factory: str | None = None
    arguments: str = "{}"
    labels: str = "outputs"
    crops: bool = True  # unless the user gave a size
    train_images: int | None = 0  # None is all of them
    location: str = field(default="", metadata=NOT_IN_DIGEST)


@dataclass(frozen=True)
class Dataset(Result):
    """Images of side `size`. From no source, and not `own`, they are digits drawn from `seed`.

    `train_images` is the number of such digits, or else of the training images that are kept.
    """

    rule = "prepare_dataset"

    name: str
    source: Source | None = None
    size: int = 32
    train_images: int | None = None
    seed: int = 0
    test_source: Source | None = None  # where the test set is a download of its own
    own: OwnImages | None = None
    more_sources: tuple[Source, ...] = ()
    fitting: Fitting | None = None

    @property
    def path(self) -> Path:
        return RESULTS / "datasets" / f"{self.name}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return self.sources

    @property
    def pictures(self) -> tuple[object, ...]:
        """It is the same for every size and crop of one set of images."""
        return self.name, self.sources, self.own and self.own.contents, self.seed

    @property
    def sources(self) -> tuple[Source, ...]:
        return *filter(None, (self.source, self.test_source)), *self.more_sources


@dataclass(frozen=True)
class Attack(Spec):
    """Arguments of `attacks.make`. None leaves one to the attack's default."""

    name: str
    eps: float | None = None
    steps: int | None = None
    step_size: float | None = None
    variant: str | None = None
    queries: int | None = None
    c: float | None = None
    push: float | None = None
    beta: float | None = None
    mask_steps: int | None = None
    layer: str | None = None
    arguments: str = "{}"  # JSON, of the settings that have no field above

    @classmethod
    def of(cls, name: str, **settings: Any) -> "Attack":
        named = {one.name for one in fields(cls)} - {"arguments"}  # A plug-in's are one setting.
        others = {key: settings.pop(key) for key in sorted(settings.keys() - named)}
        return cls(name, **settings, arguments=json.dumps(others))

    @property
    def settings(self) -> dict[str, Any]:
        """Those that are given."""
        values = {one.name: getattr(self, one.name) for one in fields(self)[1:-1]}
        given = {key: value for key, value in values.items() if value is not None}
        return given | dict(json.loads(self.arguments))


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
        return self.validation_images if self.watched else min(self.validation_images, GLANCED_AT)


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
            / f"{_short(self.label)}-{self.digest}"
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


@dataclass(frozen=True)
class Evaluation(Result):
    """Per-image predictions, clean and attacked: of the final weights, or of each of `epochs`."""

    rule = "evaluate_attack"

    model: Network
    images: int
    attack: Attack | None = None
    split: str = "test"
    epochs: tuple[int, ...] = ()

    @property
    def path(self) -> Path:
        attack = self.attack.name if self.attack else "clean"
        return RESULTS / "evaluations" / f"{_short(attack)}-{self.split}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return self.model, self.model.dataset


@dataclass(frozen=True)
class Extraction(Result):
    """Gram triangles of test images; `activations` ("raw" or "pooled") keeps those as well.

    `moments` adds what the uncentred Gram matrix needs.
    """

    rule = "extract_activations"

    model: Network
    images: int
    batch_size: int
    passes: int = 1
    seed: int = 0
    attack: Attack | None = None
    layers: tuple[str, ...] | None = None
    epochs: tuple[int, ...] = ()
    activations: str | None = None
    pool: str = "flatten"
    moments: bool = False

    @property
    def adversarial(self) -> Evaluation | None:
        """The evaluation that made this extraction's images, unless they are clean."""
        if self.attack is None:
            return None
        return Evaluation(self.model, self.images, self.attack, epochs=self.epochs)

    @property
    def path(self) -> Path:
        return RESULTS / "activations" / f"{self.model.arch}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return self.model, self.adversarial or self.model.dataset


@dataclass(frozen=True)
class Comparison(Result):
    """Every tap of the `left` stores against every tap of the `right` ones, or only `layers`."""

    rule = "compare_layers"

    left: tuple[Extraction, ...]
    right: tuple[Extraction, ...]
    metric: str = "cka"
    layers: tuple[str, ...] | None = None
    settings: str = "{}"  # JSON, of the metric

    @property
    def path(self) -> Path:
        return RESULTS / "comparisons" / f"{_short(self.metric)}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return tuple(dict.fromkeys(self.left + self.right))


@dataclass(frozen=True)
class ModelComparison(Result):
    """The one stored layer of each model against that of every other.

    Each of `closer` is three places among the `stores`: is the first more like the second or third?
    """

    rule = "compare_layers"

    stores: tuple[Extraction, ...]
    metric: str = "cka"
    settings: str = "{}"  # JSON, of the metric
    closer: tuple[tuple[int, int, int], ...] = ()

    @property
    def path(self) -> Path:
        return RESULTS / "comparisons" / f"{_short(self.metric)}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return tuple(dict.fromkeys(self.stores))


@dataclass(frozen=True)
class Distillation(Result):
    """Channel masks for an evaluation's images. `masks` are methods of bottleneck/masks.py."""

    rule = "distill_features"

    evaluation: Evaluation
    beta: float
    steps: int
    masks: tuple[str, ...] = ("true_label",)
    after_relu: bool = False
    untrained: bool = False
    taylor_scales: tuple[float, ...] = ()
    layer: str | None = None  # None is the last batch norm of our networks
    logit_scale: float | None = None  # multiplies the logits, which leaves every answer as it is

    @property
    def path(self) -> Path:
        return RESULTS / "distillations" / f"{self.evaluation.model.arch}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return self.evaluation, *self.evaluation.needs


@dataclass(frozen=True)
class Inversion(Result):
    """Examples under each attack. A blend is the weights of the robust and the non-robust part."""

    rule = "invert_features"

    clean: Distillation
    attacked: tuple[Distillation, ...]
    blends: tuple[tuple[float, float], ...]
    steps: int
    failures: bool = True  # whether each attack also shows an image that withstood it

    @property
    def path(self) -> Path:
        return RESULTS / "inversions" / f"{self.clean.evaluation.model.arch}-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        sources = self.clean, *self.attacked
        return *sources, *dict.fromkeys(need for source in sources for need in source.needs)


@dataclass(frozen=True)
class Embedding(Result):
    rule = "embed_features"

    distillation: Distillation
    images: int

    @property
    def path(self) -> Path:
        return RESULTS / "embeddings" / f"tsne-{self.digest}.h5"

    @property
    def needs(self) -> tuple[Result, ...]:
        return (self.distillation,)

"""The typed configuration. Every default lives in config/scales, where each key is explained."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from robustlens.attacks import ATTACKS
from robustlens.errors import unknown_name
from robustlens.models import check_architecture
from robustlens.registry.settings import read_fraction
from robustlens.settings.bottleneck import Bottleneck
from robustlens.settings.fields import (
    Accepts,
    Architecture,
    Architectures,
    Count,
    Counts,
    Epochs,
    Number,
    PixelChange,
    Positive,
    Positives,
    Samples,
    Schedule,
    Section,
    Share,
    one_of,
)
from robustlens.settings.own import Own
from robustlens.settings.plots import Plot
from robustlens.settings.trainings import Natural, Run
from robustlens.training import LOSSES


def _folder(path: Path) -> Path:
    if not path.expanduser().is_dir():
        raise ValueError("must be an existing folder")
    return path.expanduser()


def _gpu_model(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.]*", name):
        raise ValueError(
            "Snakemake's Slurm plugin takes only letters, digits, _ and . here. Leave it out, and "
            "choose the GPUs by cluster.gpu_partition"
        )
    return name


def _variant_of(attack: str) -> Accepts:
    return one_of("variant", ATTACKS[attack].settings["variant"].choices)


Channels = tuple[Number, Number, Number]
Scale = Literal["demo", "small", "long", "paper"]
MOST_SEEDS = 100
Seeds = (
    Annotated[Count, Field(le=MOST_SEEDS)]
    | Annotated[tuple[Natural, ...], Field(min_length=1, max_length=MOST_SEEDS)]
)


class Steps(Section):
    steps: Count
    step_size: Positive


class ScaledSteps(Steps):
    step_size: Positive | None  # type: ignore[assignment]


class Threat(Section):
    eps: Positive
    training: Steps
    evaluation: Steps


class NormBall(Threat):
    training: ScaledSteps
    evaluation: ScaledSteps

    @model_validator(mode="after")
    def _steps_reach_the_budget(self) -> Self:
        for name, walk in (("training", self.training), ("evaluation", self.evaluation)):
            if walk.step_size and walk.steps * walk.step_size < self.eps * (1 - 1e-9):
                raise ValueError(
                    f"{walk.steps} steps of {walk.step_size:g} cannot reach eps={self.eps:g}. "
                    f"Check eps (pixels range over [0, 1], so 8 levels are 8/255), or raise "
                    f"{name}.step_size."
                )
        return self


class Linf(NormBall):
    eps: PixelChange


class Gabor(Threat):
    variant: Annotated[str, _variant_of("gabor")] = "reference"


class Snow(Threat):
    variant: Annotated[str, _variant_of("snow")] = "reference"


class Threats(Section):
    """In the order of the paper's Table 2."""

    linf: Linf
    l2: NormBall
    jpeg: Threat
    gabor: Gabor
    snow: Snow


class Datasets(Section):
    digits: Count | None
    cifar10_train_images: Annotated[Count, Field(lt=50_000)] | None
    allow_samples: bool


class LargeImages(Section):
    archive: Annotated[Literal[160, 320], BeforeValidator(read_fraction)] | None
    size: Annotated[int, Field(ge=32, le=320)]
    linf: Linf


class ResNetTraining(Section):
    epochs: Epochs | None
    learning_rate: Positive | None


class Networks(Section):
    depth: int
    width: Count
    method_width: Count
    all_widths: Counts
    shown_widths: Counts
    resnets: Architectures

    @model_validator(mode="after")
    def _depth_exists(self) -> Self:
        widest = max(self.width, self.method_width, *self.all_widths, *self.shown_widths)
        check_architecture(f"wrn-{self.depth}-{widest}")
        return self


class Training(Section):
    epochs: Epochs
    batch_size: Annotated[int, Field(ge=2)]  # batch norm needs two
    schedule: Schedule
    learning_rate: Positive
    momentum: Share
    weight_decay: Number
    augment: bool
    clean_weight: Share
    clean_start: Share
    trades_beta: Positive
    augmix_weight: Number
    validation_images: Count
    keep_epochs: Annotated[str, one_of("keep_epochs", ("needed", "all"))]
    seed: Annotated[int, Field(ge=0)]


class Evaluation(Section):
    test_images: Samples
    train_images: Count
    apgd_steps: Count


class Similarity(Section):
    batch_size: Samples
    passes: Annotated[Count, Field(le=10_000)]
    subspace_images: Samples
    dynamics_images: Samples
    dynamics_batch_size: Samples


class Sweeps(Section):
    budget_factors: Positives
    repeats: Annotated[int, Field(ge=2, le=100)]
    freeze_epochs: Counts


class Checkpoint(Section):
    arch: Architecture
    threat: Annotated[str, one_of("threat model", ("Linf", "L2", "corruptions"))] = "Linf"
    drive_id: str
    clean_accuracy: Number
    robust_accuracy: Number
    mean: Channels | None = None
    std: Channels | None = None


class RobustBench(Section):
    stand_ins: bool
    baseline: str
    adversarial: Annotated[tuple[str, ...], Field(min_length=1)]
    corruption: tuple[str, ...]
    models: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], Checkpoint]

    @model_validator(mode="after")
    def _keys_are_described(self) -> Self:
        for key in (self.baseline, *self.adversarial, *self.corruption):
            if key not in self.models:
                raise unknown_name("key of robustbench.models", key, self.models)
        return self


class Joint(Section):
    loss: Annotated[
        str, one_of("joint loss", lambda: (name for name in LOSSES if LOSSES[name].joint))
    ]
    threats: Annotated[
        tuple[Annotated[str, one_of("threat", Threats.model_fields)], ...], Field(min_length=2)
    ]


class Fast(Section):
    dataset: Annotated[str, one_of("dataset", ("cifar10", "mnist"))]
    network: Architecture | None
    train: Run
    standard_epochs: Epochs | None
    images: Samples


class Pretrained(Section):
    images: Samples
    steps: Count
    probe_images: Count


class Cluster(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # accounts are often numbers

    partition: str | None
    gpu_partition: str | None
    gpu_model: Annotated[str, AfterValidator(_gpu_model)] | None
    account: str | None
    cores: Count
    longest_hours: Positive


class Limits(Section):
    memory_gb: Positive | None
    gpu_memory_gb: Positive | None
    disk_gb: Positive | None
    trainings: Count


class Settings(Section):
    scale: Scale
    seeds: Seeds
    device: Annotated[str, one_of("device", ("auto", "cpu", "cuda"))]
    cluster: Cluster
    limits: Limits
    data_dir: Annotated[Path, AfterValidator(_folder)] | None = None
    threats: Threats
    datasets: Datasets
    large_images: LargeImages
    networks: Networks
    training: Training
    resnet_training: ResNetTraining
    evaluation: Evaluation
    similarity: Similarity
    sweeps: Sweeps
    robustbench: RobustBench
    bottleneck: Bottleneck
    plot: Plot
    recipes: dict[str, Run]
    joint: Joint
    fast: Fast
    pretrained: Pretrained
    own: Own

    @field_validator("seeds", mode="wrap")
    @classmethod
    def _seeds_are_distinct(cls, given: Any, read: Callable[[Any], Any]) -> Any:
        with suppress(ValidationError):
            if isinstance(seeds := read(given), int) or len({*seeds}) == len(seeds):
                return seeds
        raise ValueError(
            f"give a number of seeds from 1 to {MOST_SEEDS}, or a list of different ones such as "
            "[0, 1, 2]"
        )

    @property
    def training_seeds(self) -> tuple[int, ...]:
        if isinstance(self.seeds, int):
            return tuple(range(self.training.seed, self.training.seed + self.seeds))
        return self.seeds

    def with_seed(self, seed: int) -> Self:
        training = self.training.model_copy(update={"seed": seed})
        return self.model_copy(update={"seeds": 1, "training": training})

    @model_validator(mode="after")
    def _sweeps_are_within_the_limit(self) -> Self:
        sweeps = [model.train for model in self.own.models.values() if model.train]
        seeds = len(self.training_seeds)
        count = sum(sweep.count * (1 if sweep.has_seed else seeds) for sweep in sweeps)
        if count > self.limits.trainings:
            raise ValueError(
                f"own.models sweeps over {count:,} trainings with its seeds, and the limit is "
                f"{self.limits.trainings:,}. Shorten the lists, or raise limits.trainings."
            )
        return self

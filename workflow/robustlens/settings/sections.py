"""Defines the config's smaller sections. Each class has a field for each key of its section."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from robustlens.errors import unknown_name
from robustlens.models import check_architecture
from robustlens.registry.settings import read_fraction
from robustlens.settings.fields import (
    Architecture,
    Architectures,
    Count,
    Counts,
    Epochs,
    Number,
    Positive,
    Positives,
    Samples,
    Schedule,
    Section,
    Share,
    one_of,
)
from robustlens.settings.threats import LinfThreat, Threats
from robustlens.settings.trainings import Run
from robustlens.training import LOSSES


def _gpu_model(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.]*", name):
        raise ValueError(
            "Snakemake's Slurm plugin takes only letters, digits, _ and . here. Leave it out, and "
            "choose the GPUs by cluster.gpu_partition"
        )
    return name


PerChannel = tuple[Number, Number, Number]


class Datasets(Section):
    """Chooses between the whole datasets and their smaller stand-ins."""

    digits: Count | None
    cifar10_train_images: Annotated[Count, Field(lt=50_000)] | None
    allow_samples: bool


class LargeImages(Section):
    """Sets the image size and the l-inf threat for Imagenette and Imagewoof."""

    archive: Annotated[Literal[160, 320], BeforeValidator(read_fraction)] | None
    size: Annotated[int, Field(ge=32, le=320)]
    linf: LinfThreat


class ResNetTraining(Section):
    """Overrides `training` for the ResNets alone. A key that is null follows `training`."""

    epochs: Epochs | None
    learning_rate: Positive | None


class Networks(Section):
    """Sets the depth and widths of the WideResNets, and which ResNets are trained."""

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


class TrainingSection(Section):
    """Sets how networks are trained."""

    epochs: Epochs
    batch_size: Annotated[int, Field(ge=2)]  # Batch norm needs at least two images.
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


class EvaluationSection(Section):
    """Sets the numbers of images and of APGD steps with which accuracy is measured."""

    test_images: Samples
    train_images: Count
    apgd_steps: Count


class Similarity(Section):
    """Sets the batches and the numbers of images on which layers are compared."""

    batch_size: Samples
    passes: Annotated[Count, Field(le=10_000)]
    subspace_images: Samples
    dynamics_images: Samples
    dynamics_batch_size: Samples


class Sweeps(Section):
    """Sets the budgets, repeats and freezing epochs that the figures sweep over."""

    budget_factors: Positives
    repeats: Annotated[int, Field(ge=2, le=100)]
    freeze_epochs: Counts


class RobustBenchEntry(Section):
    """Describes a RobustBench model: its architecture, download and published accuracies."""

    arch: Architecture
    threat: Annotated[str, one_of("threat model", ("Linf", "L2", "corruptions"))] = "Linf"
    drive_id: str
    clean_accuracy: Number
    robust_accuracy: Number
    mean: PerChannel | None = None
    std: PerChannel | None = None


class RobustBench(Section):
    """Chooses the RobustBench models that figures show, and whether stand-ins replace them."""

    stand_ins: bool
    baseline: str
    adversarial: Annotated[tuple[str, ...], Field(min_length=1)]
    corruption: tuple[str, ...]
    models: dict[Annotated[str, Field(pattern=r"^\w[\w.-]*$")], RobustBenchEntry]

    @model_validator(mode="after")
    def _keys_are_described(self) -> Self:
        for key in (self.baseline, *self.adversarial, *self.corruption):
            if key not in self.models:
                raise unknown_name("key of robustbench.models", key, self.models)
        return self


class Joint(Section):
    """Sets the loss and the threats of the network that is trained against several at once."""

    loss: Annotated[
        str, one_of("joint loss", lambda: (name for name in LOSSES if LOSSES[name].joint))
    ]
    threats: Annotated[
        tuple[Annotated[str, one_of("threat", Threats.model_fields)], ...], Field(min_length=2)
    ]


class Fast(Section):
    """Sets the dataset, network and training of the targets whose names start with fast_."""

    dataset: Annotated[str, one_of("dataset", ("cifar10", "mnist"))]
    network: Architecture | None
    train: Run
    standard_epochs: Epochs | None
    images: Samples


class Pretrained(Section):
    """Sets the numbers of images and of attack steps for the target `pretrained`."""

    images: Samples
    steps: Count
    probe_images: Count


class Cluster(Section):
    """Sets what jobs ask Slurm for. A key that is null leaves the choice to the cluster."""

    model_config = ConfigDict(coerce_numbers_to_str=True)  # Accounts are often numbers.

    partition: str | None
    gpu_partition: str | None
    gpu_model: Annotated[str, AfterValidator(_gpu_model)] | None
    account: str | None
    cores: Count
    longest_hours: Positive


class Limits(Section):
    """Limits memory, disk space and the number of trainings. Work that needs more is refused."""

    memory_gb: Positive | None
    gpu_memory_gb: Positive | None
    disk_gb: Positive | None
    trainings: Count

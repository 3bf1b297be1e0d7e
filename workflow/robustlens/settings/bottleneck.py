"""The settings of Kim et al. 2021."""

from typing import Annotated

from pydantic import Field, field_validator

from robustlens.models.names import RESNET
from robustlens.settings.fields import (
    Architectures,
    Count,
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

DatasetName = Annotated[str, one_of("dataset", "cifar10", "svhn", "tiny-imagenet")]
Method = Annotated[str, one_of("method", "pgd", "trades", "mart", "kim-trades", "kim-mart")]


class BetaByDataset(Section):
    cifar10: Positive
    svhn: Positive
    tiny_imagenet: Positive


class Beta(Section):
    vgg: BetaByDataset
    wrn: BetaByDataset


class Training(Section):
    epochs: Epochs
    batch_size: Annotated[int, Field(ge=2)]
    schedule: Schedule
    learning_rate: Positive
    momentum: Share
    weight_decay: Number
    standard_momentum: Share
    standard_weight_decay: Number
    attack_steps: Count
    divergence_weight: Positive
    clean_start: Share
    validation_images: Count


class Attacks(Section):
    pgd_steps: Count
    auto_steps: Count
    square_queries: Count
    cw_steps: Count
    c: Positive
    c_sweep: Positives
    push: Number


class Bottleneck(Section):
    eps: PixelChange
    datasets: Annotated[tuple[DatasetName, ...], Field(min_length=1)]
    networks: Architectures
    methods: Annotated[tuple[Method, ...], Field(min_length=1)]
    beta: Beta
    betas: Positives
    steps: Count
    images: Samples
    attack_images: Count
    embedded_images: Samples
    inversion_steps: Count
    training: Training
    attacks: Attacks

    @field_validator("networks")
    @classmethod
    def _can_be_split(cls, networks: tuple[str, ...]) -> tuple[str, ...]:
        if any(map(RESNET.fullmatch, networks)):
            raise ValueError(
                "a ResNet's last batch norm does not feed the head alone: use a VGG or a WRN"
            )
        return networks

"""Defines the config's `bottleneck` section, for the experiments of Kim et al. 2021."""

from typing import Annotated

from pydantic import Field, field_validator

from robustlens.models import beta_key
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
from robustlens.training import LOSSES


class BetaByDataset(Section):
    """Sets beta, the weight of the information loss, for each dataset."""

    cifar10: Positive
    svhn: Positive
    tiny_imagenet: Positive


_DATASETS = [key.replace("_", "-") for key in BetaByDataset.model_fields]
DatasetName = Annotated[str, one_of("dataset", _DATASETS)]
Method = Annotated[
    str, one_of("method", lambda: (name for name in LOSSES if LOSSES[name].attacked))
]


class Beta(Section):
    """Sets beta, the weight of the information loss, for VGGs and for WideResNets."""

    vgg: BetaByDataset
    wrn: BetaByDataset


class BottleneckTraining(Section):
    """Sets how the networks of the bottleneck experiments are trained."""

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
    """Sets the steps, queries and loss weights of the attacks in the bottleneck experiments."""

    pgd_steps: Count
    auto_steps: Count
    square_queries: Count
    cw_steps: Count
    c: Positive
    c_sweep: Positives
    push: Number


class Converged(Section):
    """Sets the CW and NRF attacks of ib_nrf_converged, whose steps are small enough to converge."""

    steps: Annotated[Count, Field(ge=2)]
    step_size: Positive
    c_sweep: Positives


class Bottleneck(Section):
    """Sets the experiments of Kim et al. 2021, which are the targets whose names start with ib_."""

    eps: PixelChange
    datasets: Annotated[tuple[DatasetName, ...], Field(min_length=1)]
    networks: Architectures
    methods: Annotated[tuple[Method, ...], Field(min_length=1)]
    beta: Beta
    betas: Positives
    steps: Count
    images: Samples
    attack_images: Count
    extra_images: Count
    embedded_images: Samples
    inversion_steps: Count
    training: BottleneckTraining
    attacks: Attacks
    logit_scales: Positives
    converged: Converged

    @field_validator("networks")
    @classmethod
    def _can_be_split(cls, networks: tuple[str, ...]) -> tuple[str, ...]:
        for arch in networks:
            beta_key(arch)
        return networks

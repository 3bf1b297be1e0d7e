"""Defines a user's own datasets, models and figures. docs/own-figures.md explains them."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from robustlens.activations import AUTO, POOLS
from robustlens.attacks import CUSTOMARY_BUDGETS
from robustlens.bottleneck import BETA
from robustlens.datasets import DEFAULT_IMAGES, PROBE_IMAGES
from robustlens.errors import RobustlensError, known_name
from robustlens.evaluation import ALPHA, EFFORTS, SAMPLES, checked_shift, checked_threat
from robustlens.identity.sources import code_name
from robustlens.models import HEADS
from robustlens.models.loading.hub import is_on_hub, is_pretrained
from robustlens.runtime.hardware.memory import LARGEST_SIDE
from robustlens.settings.attacks import LINF, Attack, AttackChoice, Attacks, Columns
from robustlens.settings.fields import (
    AS_LIST,
    Architecture,
    Arguments,
    Count,
    Number,
    Part,
    Positive,
    Samples,
    Whole,
    one_of,
    refuse_float_name,
    short_for,
)
from robustlens.settings.plots import Plot
from robustlens.settings.trainings import Train, Where
from robustlens.similarity import MEASURES


def _file_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise ValueError("becomes a file's name, so use only letters, digits, _ and -")
    return name


def _on_pixels(values: tuple[float, ...]) -> tuple[float, ...]:
    """Check that a mean or std has one or three values, on the scale of pixels in [0, 1]."""
    if len(values) not in (1, 3) or max(values) > 1:
        raise ValueError("must be one number or three, for pixels in [0, 1]")
    return values


def _checkpoint(location: Any) -> Any:
    """Expand ~ in a checkpoint's path. A Hub name is left alone, since Path would spoil its //."""
    is_path = isinstance(location, str | Path) and not is_on_hub(location)
    return str(Path(location).expanduser()) if is_path else location


Pool = Annotated[str, one_of("pool", POOLS)]
Metric = Annotated[str, one_of("metric", MEASURES, plugins=True)]
Name = Annotated[str, AfterValidator(_file_name)]
Location = Annotated[Path, AfterValidator(Path.expanduser)]
Names = Annotated[tuple[str, ...], AS_LIST, Field(min_length=1)]
Layer = Annotated[str, BeforeValidator(refuse_float_name)]
Layers = Annotated[tuple[Layer, ...], AS_LIST, Field(min_length=1)]


class DatasetEntry(Part):
    """Describes a dataset of your own: where its images lie, and how they are read."""

    path: Location
    size: Annotated[Count, Field(le=LARGEST_SIDE)] | None = None
    classes: tuple[str, ...] | dict[str, Annotated[Whole, Field(ge=0)]] | None = None
    split: Annotated[str, one_of("split", ("test", "val"))] = "test"
    mirror: bool | None = None  # Training mirrors the images only if this is true.


class ModelEntry(Part):
    """Describes a model of your own, which is loaded, built by a factory, or trained here."""

    checkpoint: Annotated[str, BeforeValidator(_checkpoint)] | None = None
    arch: Annotated[tuple[Architecture, ...], AS_LIST, Field(min_length=1)] | None = None
    start: str | None = None  # another model, whose weights a training starts from
    factory: Annotated[str, AfterValidator(code_name)] | None = None
    arguments: Arguments = Field(default_factory=dict)
    mean: Annotated[tuple[Number, ...], AS_LIST, AfterValidator(_on_pixels)] | None = None
    std: Annotated[tuple[Positive, ...], AS_LIST, AfterValidator(_on_pixels)] | None = None
    train: Train | None = None
    head: Annotated[str, one_of("head", HEADS)] | None = None
    prompts: Names | None = None  # the text prompts of a zero-shot head
    head_images: Count = PROBE_IMAGES
    restrict: bool = False

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if not (self.checkpoint or self.factory or self.train):
            raise ValueError("give a checkpoint, a factory, or train")
        if self.factory and self.arch:
            raise ValueError("give either arch or factory, not both")
        if self.arguments and not self.factory:
            raise ValueError("these arguments are for a factory. A loss's go under train")
        if sum(map(bool, (self.train, self.head, self.restrict))) > 1:
            raise ValueError("give only one of train, head and restrict")
        if self.prompts and self.head != "zero-shot":
            raise ValueError("prompts are for `head: zero-shot`")
        if self.head == "zero-shot" and not is_pretrained(self.checkpoint):
            raise ValueError("a zero-shot head needs a CLIP or SigLIP as its checkpoint")
        if self.sweeps_arch and (
            self.checkpoint or len(set(self.arch or ())) < len(self.arch or ())
        ):
            raise ValueError("a list for arch cannot have a checkpoint, or name an arch twice")
        is_built = self.checkpoint or self.factory or self.arch or self.mean or self.std
        if self.start and (is_built or not self.train):
            raise ValueError(
                "a model with `start` is built like the model that it starts from, so give only "
                "`train`"
            )
        return self

    @property
    def sweeps_arch(self) -> bool:
        return len(self.arch or ()) > 1

    @property
    def only_arch(self) -> str | None:
        """Return the model's architecture, or the first architecture if several are swept."""
        return self.arch[0] if self.arch else None


class HeatmapSide(Part):
    """Chooses the model, attack and layers along one axis of a heatmap."""

    model: str
    where: Where = Where()  # selects one of the model's swept runs
    attack: Attack | None = None
    layers: Layers | None = None


class PanelEntry(Part):
    """Holds the keys that every panel has."""

    title: str | None = None


class HeatmapPanel(PanelEntry):
    """Describes a heatmap that compares each layer of `rows` with each layer of `columns`."""

    rows: Annotated[HeatmapSide, short_for("model")]
    columns: Annotated[HeatmapSide, short_for("model")] | None = None
    metric: Metric = "cka"
    arguments: Arguments = Field(default_factory=dict)  # the metric's settings
    pool: Pool = AUTO


class AttackedPanel(PanelEntry):
    """Describes a panel that shows models under attacks. Give either `model` or `models`."""

    model: Names | None = None
    models: Names | None = None
    where: Where = Where()
    attacks: Columns = LINF

    @property
    def names(self) -> tuple[str, ...]:
        """Return the models' names, whether they were given as `model` or as `models`."""
        return self.model or self.models or ()

    @property
    def plain_attacks(self) -> tuple[AttackChoice, ...]:
        """Return the attacks for a panel that needs attacked images. An audit is refused."""
        attacks = tuple(choice for choice in self.attacks if isinstance(choice, AttackChoice))
        if len(attacks) < len(self.attacks):
            raise RobustlensError(
                "An audit gives only an accuracy, for a table, bars or a sweep. Name an attack."
            )
        return attacks

    @model_validator(mode="after")
    def _names_its_models(self) -> Self:
        if bool(self.model) == bool(self.models):
            raise ValueError("give either model or models")
        return self


class CurvesPanel(AttackedPanel):
    """Describes curves of each layer's CKA between clean and attacked images.

    With `x`, the curves show accuracy along that axis instead.
    """

    x: str | None = None
    layers: Layers | None = None
    pool: Pool = AUTO


class ChannelsPanel(AttackedPanel):
    """Describes a panel that splits a layer's channels into robust and non-robust ones."""

    layer: Layer | None = None
    beta: Number = BETA


class FigureEntry(Plot):
    """Holds the keys that every figure with panels has."""

    dataset: Names
    title: str | None = None
    images: Samples = DEFAULT_IMAGES
    per_row: Annotated[Count, Field(le=100)] | None = None
    labels: dict[str, str] = Field(default_factory=dict)


class TableEntry(AttackedPanel):
    """Describes a table of accuracies, with a row for each model and a column for each attack."""

    kind: Literal["table"]
    dataset: Names
    best: Annotated[str, one_of("way to mark the best", ("bold",))] | None = None
    images: Samples = DEFAULT_IMAGES
    labels: dict[str, str] = Field(default_factory=dict)
    decimals: Annotated[Whole, Field(ge=0, le=4)] = 1
    footer: bool | None = None


class PanelFreeEntry(Plot):
    """Holds the keys of a figure without panels, which shows every run of its models."""

    dataset: str
    models: Names
    where: Where = Where()
    title: str | None = None
    images: Samples = DEFAULT_IMAGES
    labels: dict[str, str] = Field(default_factory=dict)


class MatrixEntry(PanelFreeEntry):
    """Describes a clustered matrix of the similarity between each pair of models."""

    kind: Literal["matrix"]
    metric: Metric = "cka"
    arguments: Arguments = Field(default_factory=dict)
    layer: Layer | dict[str, Layer] | None = None
    pool: Pool = AUTO
    closer: tuple[tuple[str, str, str], ...] = ()

    @field_validator("closer", mode="before")
    @classmethod
    def _takes_a_lone_triple(cls, value: Any) -> Any:
        return [value] if isinstance(value, list) and value and isinstance(value[0], str) else value


class AuditEntry(PanelFreeEntry):
    """Describes an audit: the worst case over all attacks, and the checks for gradient masking."""

    kind: Literal["audit"]
    norm: Annotated[str, one_of("norm", CUSTOMARY_BUDGETS)] = "linf"
    eps: Positive | None = None
    effort: Annotated[str, one_of("effort", EFFORTS)] = "standard"
    corruptions: Location | None = None
    attacks: Attacks | None = None  # the user's own attacks, which also count in the worst case
    pixels: Number | None = None  # the largest shift, under the spatial threat
    first: bool = False

    @model_validator(mode="after")
    def _has_a_sound_budget(self) -> Self:
        checked_threat(self.norm, self.eps)
        checked_shift(self.norm, self.pixels)
        if self.attacks and self.norm == "spatial":
            raise ValueError("a spatial audit tries its whole grid, so leave `attacks` out")
        return self


class CertifiedEntry(PanelFreeEntry):
    """Describes a figure of the accuracy that randomised smoothing certifies, by radius."""

    kind: Literal["certified"]
    sigma: Positive | None = None
    samples: Count = SAMPLES
    alpha: Positive = ALPHA
    first: bool = False


class HeatmapsEntry(FigureEntry):
    """Describes a figure of heatmaps that compare layers."""

    kind: Literal["heatmap"] = "heatmap"
    panels: Annotated[tuple[HeatmapPanel, ...], AS_LIST, Field(min_length=1)]


class CurvesEntry(FigureEntry):
    """Describes a figure of curves, which show CKA by layer or accuracy along an axis."""

    kind: Literal["curves"]
    panels: Annotated[tuple[CurvesPanel, ...], AS_LIST, Field(min_length=1)]


class AccuraciesEntry(FigureEntry):
    """Describes a figure of accuracy bars, or of examples of attacked images."""

    kind: Literal["bars", "examples"]
    panels: Annotated[tuple[AttackedPanel, ...], AS_LIST, Field(min_length=1)]


class ChannelsEntry(FigureEntry):
    """Describes a figure of robust and non-robust channels: their accuracy, t-SNE or inversions."""

    kind: Literal["channels", "scatter", "inversions"]
    panels: Annotated[tuple[ChannelsPanel, ...], AS_LIST, Field(min_length=1)]


WithPanels = HeatmapsEntry | CurvesEntry | AccuraciesEntry | ChannelsEntry
AnyFigure = WithPanels | TableEntry | AuditEntry | CertifiedEntry | MatrixEntry
KINDS = [
    kind
    for entry in get_args(AnyFigure)
    for kind in get_args(entry.model_fields["kind"].annotation)
]


def _with_kind(figure: Any) -> Any:
    """Fill in a figure's `kind`, and expand the shorthands for a single model or a single panel."""
    if not isinstance(figure, dict):
        raise ValueError("a figure needs a dataset and panels")
    kind = known_name("kind", str(figure.get("kind", "heatmap")), KINDS)
    if kind in ("audit", "certified") and "model" in figure and "models" not in figure:
        figure = {"models" if key == "model" else key: value for key, value in figure.items()}
    # A figure with a single panel may leave out `panels`, and give that panel's keys itself.
    if kind not in ("table", "audit", "certified", "matrix") and "panels" not in figure:
        figure_keys = {
            key: value
            for key, value in figure.items()
            if key in {"kind", *FigureEntry.model_fields}
        }
        figure = figure_keys | {
            "panels": [{key: figure[key] for key in figure if key not in figure_keys}]
        }
    panels = figure.get("panels")
    if kind in ("examples", "scatter", "inversions") and isinstance(panels, list) and panels[1:]:
        raise ValueError(f"one model's {kind} fill a figure, so give it a single panel")
    return figure | {"kind": kind}


class Own(Part):
    """Holds your own datasets, models, labels and figures, each under a name that you choose."""

    datasets: dict[Name, Annotated[DatasetEntry, short_for("path")]]
    models: dict[Name, Annotated[ModelEntry, short_for("checkpoint")]]
    labels: dict[str, str]
    figures: dict[
        Name, Annotated[AnyFigure, Field(discriminator="kind"), BeforeValidator(_with_kind)]
    ]

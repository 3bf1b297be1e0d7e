"""A user's own datasets, models and figures. docs/own-models.md explains each key."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from robustlens.errors import respell, unknown_name
from robustlens.models.factory_code import check_factory
from robustlens.settings.fields import (
    Architecture,
    Count,
    Number,
    Positive,
    Samples,
    Section,
    Whole,
    on_the_unit_scale,
    one_of,
)
from robustlens.similarity.kinds import METRICS

THREATS = ("linf", "l2", "jpeg", "gabor", "snow")
TRAININGS = ("standard", *THREATS)
PIXEL_BOUNDED = ("linf", "fgsm", "bim", "pgd", "apgd-ce", "fab", "autoattack")
UNBOUNDED = ("cw", "nrf", "nrf2", "rf", "rf2")
KINDS = ("heatmap", "curves", "bars", "examples", "channels", "scatter", "inversions")


def _file_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise ValueError("becomes a file's name, so use only letters, digits, _ and -")
    return name


def _as_json(arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(arguments)
    except TypeError:
        raise ValueError("may hold only numbers, text, lists and mappings") from None
    return arguments


def _on_pixels(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(values) not in (1, 3) or max(values) > 1:
        raise ValueError("must be one number or three, for pixels in [0, 1]")
    return values


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str | int) else value)


AS_LIST = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Name = Annotated[str, AfterValidator(_file_name)]
Location = Annotated[Path, AfterValidator(Path.expanduser)]
Texts = Annotated[tuple[str, ...], AS_LIST, Field(min_length=1)]


class Part(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a class or a layer may be called 0


class Images(Part):
    path: Location
    size: Count | None = None
    classes: tuple[str, ...] | dict[str, Annotated[Whole, Field(ge=0)]] | None = None
    split: Annotated[str, one_of("split", "test", "val")] = "test"
    mirror: bool = True


class Network(Part):
    checkpoint: Location | None = None
    arch: Architecture | None = None
    factory: Annotated[str, AfterValidator(check_factory)] | None = None
    arguments: Annotated[dict[str, Any], AfterValidator(_as_json)] = Field(default_factory=dict)
    mean: Annotated[tuple[Number, ...], AS_LIST, AfterValidator(_on_pixels)] | None = None
    std: Annotated[tuple[Positive, ...], AS_LIST, AfterValidator(_on_pixels)] | None = None
    train: Annotated[str, one_of("training", *TRAININGS)] | None = None

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.train:
            if self.checkpoint or self.factory or self.arguments or self.mean or self.std:
                raise ValueError("a model that is trained here takes only train and arch")
        elif not (self.checkpoint or self.factory):
            raise ValueError("give a checkpoint, a factory, or train")
        elif self.factory and self.arch:
            raise ValueError("give either arch or factory, not both")
        elif self.arguments and not self.factory:
            raise ValueError("arguments are for a factory")
        return self


class AttackChoice(Part):
    name: Annotated[str, one_of("attack", *THREATS, *PIXEL_BOUNDED[1:], *UNBOUNDED)]
    eps: Positive | None = None
    steps: Count | None = None
    step_size: Positive | None = None
    queries: Count | None = None
    c: Positive | None = None
    layer: str | None = None

    @model_validator(mode="after")
    def _budget_fits(self) -> Self:
        if self.eps and self.name in UNBOUNDED:
            raise ValueError(f"{self.name} has no eps. Its strength is c")
        if self.eps and self.name in PIXEL_BOUNDED:
            on_the_unit_scale(self.eps)
        return self


Attack = Annotated[AttackChoice, _short_for("name")]
Attacks = Annotated[tuple[Attack, ...], AS_LIST, Field(min_length=1)]
LINF = (AttackChoice(name="linf"),)


class Side(Part):
    model: str
    attack: Attack | None = None
    layers: Texts | None = None


class Panel(Part):
    title: str | None = None


class HeatmapPanel(Panel):
    rows: Annotated[Side, _short_for("model")]
    columns: Annotated[Side, _short_for("model")] | None = None
    metric: Annotated[str, one_of("metric", *METRICS)] = "cka"


class AttackedPanel(Panel):
    model: str
    attacks: Attacks = LINF


class CurvesPanel(AttackedPanel):
    layers: Texts | None = None


class ChannelsPanel(AttackedPanel):
    layer: str | None = None
    beta: Number = 0.3


class Figure(Part):
    dataset: str
    title: str | None = None
    images: Samples = 1000
    per_row: Count = 3


class Heatmaps(Figure):
    kind: Literal["heatmap"]
    panels: Annotated[tuple[HeatmapPanel, ...], AS_LIST, Field(min_length=1)]


class Curves(Figure):
    kind: Literal["curves"]
    panels: Annotated[tuple[CurvesPanel, ...], AS_LIST, Field(min_length=1)]


class Accuracies(Figure):
    kind: Literal["bars", "examples"]
    panels: Annotated[tuple[AttackedPanel, ...], AS_LIST, Field(min_length=1)]


class Channels(Figure):
    kind: Literal["channels", "scatter", "inversions"]
    panels: Annotated[tuple[ChannelsPanel, ...], AS_LIST, Field(min_length=1)]


def _with_kind(figure: Any) -> Any:
    if not isinstance(figure, dict):
        raise ValueError("a figure needs a dataset and panels")
    if (kind := respell(str(figure.get("kind", "heatmap")), KINDS)) not in KINDS:
        raise unknown_name("kind", kind, KINDS)
    panels = figure.get("panels")
    if kind in ("examples", "scatter", "inversions") and isinstance(panels, list) and panels[1:]:
        raise ValueError(f"one model's {kind} fill a figure, so give it a single panel")
    return figure | {"kind": kind}


AnyFigure = Heatmaps | Curves | Accuracies | Channels


class Own(Part):
    datasets: dict[Name, Annotated[Images, _short_for("path")]]
    models: dict[Name, Annotated[Network, _short_for("checkpoint")]]
    figures: dict[
        Name, Annotated[AnyFigure, Field(discriminator="kind"), BeforeValidator(_with_kind)]
    ]

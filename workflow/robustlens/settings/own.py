"""A user's own datasets, models and figures. docs/own-models.md explains each key."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from robustlens.attacks import ATTACKS, PIXELS
from robustlens.bottleneck import BETA
from robustlens.datasets import DEFAULT_IMAGES
from robustlens.errors import known_name
from robustlens.models.factory_code import check_factory
from robustlens.registry.settings import Setting
from robustlens.runtime.memory import LARGEST_SIDE
from robustlens.settings.arguments import to_text
from robustlens.settings.fields import (
    Accepts,
    Architecture,
    Count,
    Number,
    Positive,
    Samples,
    Schema,
    Section,
    Whole,
    on_the_unit_scale,
    one_of,
)
from robustlens.similarity import MEASURES
from robustlens.training import LOSSES


def _file_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]*", name):
        raise ValueError("becomes a file's name, so use only letters, digits, _ and -")
    return name


def _writable(arguments: dict[str, Any]) -> dict[str, Any]:
    to_text(arguments)
    return arguments


def _as_written(name: Any) -> Any:
    """Only the config of a Snakefile that includes ours has been through YAML's own types."""
    if isinstance(name, float):
        raise ValueError("was read as a number, so 0.1 may have been 0.10. Put it in quotes")
    return name


def _on_pixels(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(values) not in (1, 3) or max(values) > 1:
        raise ValueError("must be one number or three, for pixels in [0, 1]")
    return values


def _short_for(key: str) -> Accepts:
    return Accepts(
        lambda value: {key: value} if isinstance(value, str | int) else value,
        lambda schema: {"anyOf": [{"type": "string"}, schema]},
    )


def trainings() -> list[str]:
    """A loss is used against l-inf, and an attack with the PGD loss."""
    return list(dict.fromkeys([*LOSSES, *(name for name in ATTACKS if ATTACKS[name].has_budget)]))


AS_LIST = Accepts(
    lambda value: value if isinstance(value, list | tuple) else [value],
    lambda schema: {"anyOf": [schema, schema["items"]]},
)
Name = Annotated[str, AfterValidator(_file_name)]
Location = Annotated[Path, AfterValidator(Path.expanduser)]
Layer = Annotated[str, BeforeValidator(_as_written)]
Layers = Annotated[tuple[Layer, ...], AS_LIST, Field(min_length=1)]


class Part(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)  # a class or a layer may be called 0


class Images(Part):
    path: Location
    size: Annotated[Count, Field(le=LARGEST_SIDE)] | None = None
    classes: tuple[str, ...] | dict[str, Annotated[Whole, Field(ge=0)]] | None = None
    split: Annotated[str, one_of("split", ("test", "val"))] = "test"
    mirror: bool = True


class Network(Part):
    checkpoint: Location | None = None
    arch: Architecture | None = None
    factory: Annotated[str, AfterValidator(check_factory)] | None = None
    arguments: Annotated[dict[str, Any], AfterValidator(_writable)] = Field(default_factory=dict)
    mean: Annotated[tuple[Number, ...], AS_LIST, AfterValidator(_on_pixels)] | None = None
    std: Annotated[tuple[Positive, ...], AS_LIST, AfterValidator(_on_pixels)] | None = None
    train: Annotated[str, one_of("training", trainings)] | None = None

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
    """It is written as the attack's name, or as `{name: ..., SETTING: ...}`."""

    name: str
    settings: dict[str, Any] = Field(default_factory=dict)


def _read_attack(given: Any) -> AttackChoice:
    settings = dict(given) if isinstance(given, dict) else {"name": given}
    if "name" not in settings:
        raise ValueError("an attack needs a name")
    kind = ATTACKS.find(str(settings.pop("name")))
    _as_written(settings.get("layer"))
    settings = kind.checked(settings)
    if kind.unit == PIXELS:
        on_the_unit_scale(settings.get("eps", 0))
    return AttackChoice(name=kind.name, settings=settings)


def _attack_schema(_: Schema) -> Schema:
    def form(name: str, settings: Mapping[str, Setting]) -> Schema:
        keys = {"name": {"const": name}} | {key: one.schema for key, one in settings.items()}
        return {"type": "object", "properties": keys, "required": ["name"]}

    return {
        "anyOf": [
            {"enum": list(ATTACKS)},
            *(form(name, ATTACKS[name].settings) for name in ATTACKS),
        ]
    }


Attack = Annotated[AttackChoice, Accepts(_read_attack, _attack_schema)]
Attacks = Annotated[tuple[Attack, ...], AS_LIST, Field(min_length=1)]
LINF = (AttackChoice(name="linf"),)


class Side(Part):
    model: str
    attack: Attack | None = None
    layers: Layers | None = None


class Panel(Part):
    title: str | None = None


class HeatmapPanel(Panel):
    rows: Annotated[Side, _short_for("model")]
    columns: Annotated[Side, _short_for("model")] | None = None
    metric: Annotated[str, one_of("metric", MEASURES)] = "cka"


class AttackedPanel(Panel):
    model: str
    attacks: Attacks = LINF


class CurvesPanel(AttackedPanel):
    layers: Layers | None = None


class ChannelsPanel(AttackedPanel):
    layer: Layer | None = None
    beta: Number = BETA


class Figure(Part):
    dataset: str
    title: str | None = None
    images: Samples = DEFAULT_IMAGES
    per_row: Annotated[Count, Field(le=100)] = 3


class Heatmaps(Figure):
    kind: Literal["heatmap"] = "heatmap"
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


AnyFigure = Heatmaps | Curves | Accuracies | Channels
KINDS = [
    kind for one in get_args(AnyFigure) for kind in get_args(one.model_fields["kind"].annotation)
]


def _with_kind(figure: Any) -> Any:
    if not isinstance(figure, dict):
        raise ValueError("a figure needs a dataset and panels")
    kind = known_name("kind", str(figure.get("kind", "heatmap")), KINDS)
    panels = figure.get("panels")
    if kind in ("examples", "scatter", "inversions") and isinstance(panels, list) and panels[1:]:
        raise ValueError(f"one model's {kind} fill a figure, so give it a single panel")
    return figure | {"kind": kind}


class Own(Part):
    datasets: dict[Name, Annotated[Images, _short_for("path")]]
    models: dict[Name, Annotated[Network, _short_for("checkpoint")]]
    figures: dict[
        Name, Annotated[AnyFigure, Field(discriminator="kind"), BeforeValidator(_with_kind)]
    ]

"""How a model of the user's own is trained. docs/training.md explains each key."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Annotated, Any

from pydantic import Field

from robustlens.attacks import ATTACKS
from robustlens.errors import known_name
from robustlens.settings.attacks import Attack, Attacks
from robustlens.settings.fields import (
    PLUGIN,
    Accepts,
    Architecture,
    Arguments,
    Count,
    Epochs,
    Number,
    Part,
    Positive,
    Schedule,
    Schema,
    Share,
    Whole,
    one_of,
)
from robustlens.training import LOSSES, OPTIMISERS

MOST_GPUS = 64

Loss = Annotated[str, one_of("loss", LOSSES, plugins=True)]
Optimiser = Annotated[str, one_of("optimiser", OPTIMISERS)]
Natural = Annotated[Whole, Field(ge=0)]
BatchSize = Annotated[Count, Field(ge=2)]  # Batch norm needs two.
Steps = Annotated[Count, Field(le=10**6)]


class Extra(Part):
    """More training images, such as generated ones, and their share of each batch."""

    dataset: str | None = None
    share: Share


class Run(Part):
    """One training. A key that is left out follows its `recipe`, and else the scale."""

    recipe: str | None = None
    loss: Loss | None = None
    arguments: Arguments | None = None
    threat: Attack | None = None
    threats: Attacks | None = None
    eps: Positive | None = None
    steps: Steps | None = None
    step_size: Positive | None = None
    eps_warm_up: Share | None = None
    attack_mode: Annotated[str, one_of("attack_mode", ("eval", "train", "batch"))] | None = None
    clean_weight: Share | None = None
    clean_start: Share | None = None
    weight_perturbation: Number | None = None
    optimiser: Optimiser | None = None
    schedule: Schedule | None = None
    warm_up: Share | None = None
    learning_rate: Positive | None = None
    momentum: Share | None = None
    lowest_momentum: Share | None = None
    nesterov: bool | None = None
    second_beta: Share | None = None
    weight_decay: Number | None = None
    no_decay: Annotated[str, one_of("no_decay", ("none", "norms", "biases", "vectors"))] | None = (
        None
    )
    batch_size: BatchSize | None = None
    epochs: Epochs | None = None
    augment: bool | None = None
    padding: Annotated[str, one_of("padding", ("zeros", "reflect"))] | None = None
    rand_augment: Annotated[Natural, Field(le=30)] | None = None
    erasing: Share | None = None
    cutmix: bool | None = None
    mixup: Number | None = None
    label_smoothing: Share | None = None
    extra: Extra | None = None
    averaging: Share | None = None
    held_out: Natural | None = None
    validation_images: Count | None = None
    seed: Natural | None = None
    precision: Annotated[str, one_of("precision", ("bfloat16", "float32"))] | None = None
    gpus: Annotated[Count, Field(le=MOST_GPUS)] | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {key: value for key, value in self if value is not None}


class Where(Run):
    """A model's run by the values of its swept keys, which may include its `arch`."""

    arch: Architecture | None = None


class Sweep(Part):
    """The keys of `Run`, as they are written. Each list but that of `threats` is swept."""

    fixed: Run
    swept: dict[str, tuple[Any, ...]] = Field(default_factory=dict)

    @property
    def count(self) -> int:
        return math.prod(map(len, self.swept.values()))

    @property
    def has_seed(self) -> bool:
        """Otherwise each of the config's `seeds` trains it once."""
        return self.fixed.seed is not None or "seed" in self.swept

    def runs(self) -> Iterator[Run]:
        for values in product(*self.swept.values()):
            yield self.fixed.model_copy(update=dict(zip(self.swept, values, strict=True)))


def trainings() -> list[str]:
    """A loss is used against l-inf, and an attack with the PGD loss."""
    return list(
        dict.fromkeys([*LOSSES, *(name for name in ATTACKS if ATTACKS[name].is_for_training)])
    )


def read_sweep(given: Any) -> Sweep:
    if isinstance(given, Sweep):
        return given
    if isinstance(given, str):
        name = given if ":" in given else known_name("training", given, trainings())
        given = {"loss": name} if ":" in name or name in LOSSES else {"threat": name}
    if not isinstance(given, dict):
        raise ValueError("must be a loss, an attack, or keys such as {loss: trades, seed: [0, 1]}")
    given = _with_swept_arguments(given)
    lists = {key: one for key, one in given.items() if _is_swept(key, one)}
    if "gpus" in lists:
        raise ValueError("gpus says where a model is trained, and not which. Give one number")
    swept = {key: tuple(getattr(Run(**{key: one}), key) for one in lists[key]) for key in lists}
    for key, values in swept.items():
        if not values or len(set(map(repr, values))) < len(values):
            raise ValueError(f"{key} must list at least one value, and none twice")
    return Sweep(fixed=Run(**{key: given[key] for key in given.keys() - lists.keys()}), swept=swept)


def _with_swept_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """Expand a list for a setting of one of our losses. A user's loss may take a list as such."""
    arguments = given.get("arguments")
    if not isinstance(arguments, dict) or ":" in str(given.get("loss")):
        return given
    lists = {key: values for key, values in arguments.items() if isinstance(values, list)}
    each = [
        arguments | dict(zip(lists, values, strict=True)) for values in product(*lists.values())
    ]
    return given | {"arguments": each} if lists else given


def _is_swept(key: str, value: Any) -> bool:
    is_list = isinstance(value, list | tuple)
    return is_list and (key != "threats" or any(isinstance(one, list) for one in value))


def _sweep_schema(_: Schema) -> Schema:
    schema = Run.model_json_schema()
    keys = schema["properties"] | {"extra": schema["$defs"]["Extra"]}
    either = {key: {"anyOf": [one, {"type": "array", "items": one}]} for key, one in keys.items()}
    return {"anyOf": [{"enum": trainings()}, PLUGIN, {"type": "object", "properties": either}]}


Train = Annotated[Sweep, Accepts(read_sweep, _sweep_schema)]

"""Defines how a user's own model is trained. docs/training.md explains each key."""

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
BatchSize = Annotated[Count, Field(ge=2)]  # Batch norm needs at least two images.
Steps = Annotated[Count, Field(le=10**6)]


class Extra(Part):
    """Adds more training images, such as generated ones, and sets their share of each batch."""

    dataset: str | None = None
    share: Share


class Run(Part):
    """Describes one training. A key that you leave out follows the `recipe`, and else the scale."""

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
        """Return the keys that are set, with their values."""
        return {key: value for key, value in self if value is not None}


class Where(Run):
    """Selects among a model's runs by the values of its swept keys, which may include `arch`."""

    arch: Architecture | None = None


class Sweep(Part):
    """Describes a set of trainings, with one run for each combination of the swept values.

    It takes the keys of a single training. A list for a key is swept, except that a flat list for
    `threats` names the attacks of one joint training.
    """

    fixed: Run
    swept: dict[str, tuple[Any, ...]] = Field(default_factory=dict)

    @property
    def count(self) -> int:
        """Return the number of runs in the sweep, before the config's `seeds` repeat them."""
        return math.prod(map(len, self.swept.values()))

    @property
    def has_seed(self) -> bool:
        """Return whether the sweep sets its own seed. If not, each run repeats for all `seeds`."""
        return self.fixed.seed is not None or "seed" in self.swept

    def runs(self) -> Iterator[Run]:
        """Yield a run for each combination of the swept values."""
        for values in product(*self.swept.values()):
            yield self.fixed.model_copy(update=dict(zip(self.swept, values, strict=True)))


def trainings() -> list[str]:
    """Return the names that `train` accepts as shorthand: every loss and every training attack.

    A loss's name means that loss against l-inf. An attack's name means the PGD loss against that
    attack.
    """
    return list(
        dict.fromkeys([*LOSSES, *(name for name in ATTACKS if ATTACKS[name].is_for_training)])
    )


def read_sweep(entry: Any) -> Sweep:
    """Read the value of `train`, which is a loss's name, an attack's name or a mapping of keys."""
    if isinstance(entry, Sweep):
        return entry
    if isinstance(entry, str):
        name = entry if ":" in entry else known_name("training", entry, trainings())
        entry = {"loss": name} if ":" in name or name in LOSSES else {"threat": name}
    if not isinstance(entry, dict):
        raise ValueError("must be a loss, an attack, or keys such as {loss: trades, seed: [0, 1]}")
    entry = _with_swept_arguments(entry)
    lists = {key: value for key, value in entry.items() if _is_swept(key, value)}
    if "gpus" in lists:
        raise ValueError("gpus does not change a model, so it cannot be swept. Give one number")
    swept = {key: tuple(getattr(Run(**{key: value}), key) for value in lists[key]) for key in lists}
    for key, values in swept.items():
        if not values or len(set(map(repr, values))) < len(values):
            raise ValueError(f"{key} must list at least one value, and none twice")
    return Sweep(fixed=Run(**{key: entry[key] for key in entry.keys() - lists.keys()}), swept=swept)


def _with_swept_arguments(entry: dict[str, Any]) -> dict[str, Any]:
    """Turn lists within the `arguments` of a built-in loss into a sweep over `arguments`.

    The arguments of a user's own loss are left alone, since that loss may take a list as a value.
    """
    arguments = entry.get("arguments")
    if not isinstance(arguments, dict) or ":" in str(entry.get("loss")):
        return entry
    lists = {key: values for key, values in arguments.items() if isinstance(values, list)}
    combinations = [
        arguments | dict(zip(lists, values, strict=True)) for values in product(*lists.values())
    ]
    return entry | {"arguments": combinations} if lists else entry


def _is_swept(key: str, value: Any) -> bool:
    """Return whether the value is a list to sweep over. `threats` must be a list of lists."""
    is_list = isinstance(value, list | tuple)
    return is_list and (key != "threats" or any(isinstance(item, list) for item in value))


def _sweep_schema(_: Schema) -> Schema:
    """Return the JSON schema of `train`, in which each key takes a value or a list of values."""
    schema = Run.model_json_schema()
    keys = schema["properties"] | {"extra": schema["$defs"]["Extra"]}
    properties = {
        key: {"anyOf": [field, {"type": "array", "items": field}]} for key, field in keys.items()
    }
    return {"anyOf": [{"enum": trainings()}, PLUGIN, {"type": "object", "properties": properties}]}


Train = Annotated[Sweep, Accepts(read_sweep, _sweep_schema)]

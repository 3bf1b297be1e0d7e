"""Models, images and attacks, from the words of a command line."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer
import yaml
from torch import Tensor, nn

from robustlens.analyses.loading import load_images
from robustlens.attacks import ATTACKS, make
from robustlens.attacks.base import Attack
from robustlens.datasets.batching import LabelledImages
from robustlens.errors import RobustlensError
from robustlens.models.checkpoints import load_model
from robustlens.registry.settings import read_number
from robustlens.runtime.checks import check_takes
from robustlens.runtime.devices import best_device


@dataclass(frozen=True)
class Described:
    """The options that say how a model is built."""

    arch: str | None
    factory: str | None
    arguments: str | None
    mean: str | None
    std: str | None

    def with_defaults(self, other: "Described") -> "Described":
        """A model with an architecture or a factory of its own inherits nothing."""
        if self.arch or self.factory:
            if (other.mean and not self.mean) or (other.std and not self.std):
                raise RobustlensError(
                    "Say how the second model's input is standardised too, with --mean-b and "
                    "--std-b. Give 0 and 1 if it is not."
                )
            return self
        return Described(**{key: own or vars(other)[key] for key, own in vars(self).items()})

    def load(self, model: str, images: Tensor) -> nn.Module:
        """Prints what it understood, since a forgotten mean or std fails in no other way."""
        is_file = ":" not in model or Path(model).exists()
        network = load_model(
            model if is_file else None,
            self.arch if is_file else None,
            factory=self.factory if is_file else model,
            arguments=_mapping(self.arguments or ""),
            mean=_numbers("mean", self.mean),
            std=_numbers("std", self.std),
        ).to(best_device())
        check_takes(network, images, model)
        given = ", ".join(f"{key} {value}" for key, value in vars(self).items() if value)
        typer.echo(f"{model}: {given or 'as it is'}.", err=True)
        return network


def open_dataset(
    path: Path, size: int | None, split: str, count: int, classes: str | None
) -> LabelledImages:
    entries = [entry.strip() for entry in classes.split(",")] if classes else []
    if not any("=" in entry for entry in entries):
        return load_images(path, size, split, count, entries)
    pairs = [entry.rpartition("=") for entry in entries]
    if not all(name and output.isdecimal() for name, _, output in pairs):
        raise RobustlensError(f"Cannot read '{classes}'. Write name=output for every class.")
    return load_images(path, size, split, count, {name: int(one) for name, _, one in pairs})


def make_attacks(texts: list[str], eps: str | None) -> list[Attack]:
    sharing = [ATTACKS[make_attack(text).name] for text in texts if eps and "eps=" not in text]
    if len({kind.unit or kind.name for kind in sharing}) > 1:
        raise RobustlensError(
            "These attacks measure their budgets in different units, so one --eps cannot serve "
            "them all. Give each its own, as in l2:eps=0.5."
        )
    return [make_attack(text, eps) for text in texts]


def make_attack(text: str, eps: str | None = None) -> Attack:
    """From "linf", or "linf:eps=2/255,steps=10"."""
    name, _, listed = text.partition(":")
    settings = _mapping(listed)
    if empty := [key for key, value in settings.items() if value is None]:
        raise RobustlensError(f"In '{text}', {empty[0]} has no value. Write name=value.")
    return make(name, **{"eps": eps} | settings)


def _mapping(text: str) -> dict[str, Any]:
    """From "a=1,b=two", or YAML in braces."""
    try:
        found = yaml.safe_load(text if text.startswith("{") else f"{{{text.replace('=', ': ')}}}")
    except yaml.YAMLError:
        found = None
    if not isinstance(found, dict) or (text and not {"=", "{"} & set(text)):
        raise RobustlensError(f"Cannot read '{text}'. Write name=value,name=value.")
    return found


def _numbers(name: str, text: str | None) -> list[float] | None:
    words = text.strip("[]()").replace(",", " ").split() if text else ()
    return [read_number(name, word) for word in words] or None

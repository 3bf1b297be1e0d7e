"""Models, images and attacks, from the words of a command line."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import typer
from torch import Tensor, nn

from robustlens.analyses.loading import images_and_doubt
from robustlens.attacks import ATTACKS, make
from robustlens.attacks.base import Attack
from robustlens.datasets.batching import LabelledImages
from robustlens.datasets.own import Classes
from robustlens.errors import RobustlensError
from robustlens.models.checkpoints import load_model
from robustlens.registry.settings import read_number
from robustlens.runtime.devices import best_device
from robustlens.runtime.inputs import check_takes
from robustlens.specs.credentials import scrubbed, secrets_in
from robustlens.specs.reading import read_yaml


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
        arguments = _mapping(self.arguments or "", typed=True)
        network = load_model(
            model if is_file else None,
            self.arch if is_file else None,
            factory=self.factory if is_file else model,
            arguments=arguments,
            mean=_numbers("mean", self.mean),
            std=_numbers("std", self.std),
        ).to(best_device())
        check_takes(network, images, model)
        given = ", ".join(f"{key} {value}" for key, value in vars(self).items() if value)
        typer.echo(scrubbed(f"{model}: {given or 'as it is'}.", secrets_in(arguments)), err=True)
        return network


def open_dataset(
    path: Path, size: int | None, split: str, count: int, classes: str | None, labelled: bool = True
) -> LabelledImages:
    """Unless `labelled`, the order of the classes is immaterial."""
    images, doubt = images_and_doubt(path, size, split, count, _classes(classes))
    if doubt and labelled:
        raise RobustlensError(doubt)
    return images


def _classes(text: str | None) -> Classes:
    entries = [entry.strip() for entry in text.split(",")] if text else []
    if not any("=" in entry for entry in entries):
        return entries
    pairs = [entry.rpartition("=") for entry in entries]
    if not all(name and output.isdecimal() for name, _, output in pairs):
        raise RobustlensError(f"Cannot read '{text}'. Write name=output for every class.")
    if len(outputs := {name: int(output) for name, _, output in pairs}) < len(pairs):
        raise RobustlensError(f"'{text}' names a class twice. Give each class one output.")
    return outputs


def make_attacks(texts: list[str], eps: str | None) -> list[Attack]:
    parsed = map(name_and_settings, texts)
    sharing = [(ATTACKS.find(name), given) for name, given in parsed if eps and "eps" not in given]
    if len({kind.unit_with(given) for kind, given in sharing}) > 1:
        raise RobustlensError(
            "These attacks measure their budgets in different units, so one --eps cannot serve "
            "them all. Give each its own, as in l2:eps=0.5."
        )
    return [make_attack(text, eps) for text in texts]


def make_attack(text: str, eps: str | None = None) -> Attack:
    name, settings = name_and_settings(text)
    return make(name, **{"eps": eps} | settings)


def threat_of(text: str, eps: str | None) -> tuple[str, Any]:
    """From "l2", or from "l2:eps=0.5" as an attack is written."""
    norm, settings = name_and_settings(text)
    if others := settings.keys() - {"eps"}:
        raise RobustlensError(f"An audit chooses its own {min(others)}. Give only a norm and eps.")
    return norm, settings.get("eps", eps)


def name_and_settings(text: str) -> tuple[str, dict[str, Any]]:
    """From "linf", "linf:eps=2/255,steps=10", or "module:name:eps=0.1"."""
    name, *listed = re.split(r":(?=\s*\w+\s*=|{|$)", text, maxsplit=1)
    settings = _mapping("".join(listed), typed=":" in name)
    if name.partition(":")[0] in ATTACKS and ":" in name:
        raise RobustlensError(f"Cannot read '{text}'. Write name=value,name=value.")
    if empty := [key for key, value in settings.items() if value is None and ":" not in name]:
        raise RobustlensError(f"In '{text}', {empty[0]} has no value. Write name=value.")
    return name, settings


def _mapping(text: str, typed: bool) -> dict[str, Any]:
    """From "a=1,b=two", or YAML in braces."""
    if text.startswith("{"):
        found = read_yaml(text, "the braces", typed)
        return found if isinstance(found, dict) else {}
    # A comma starts a new pair only before a name and =, so a value may be a tuple or an address.
    before, *parts = re.split(r"(?:^|,)\s*(\w+)\s*=", text)
    if before or any(
        "," in value and not value.strip().startswith(tuple("([{'\"")) for value in parts
    ):
        raise RobustlensError(f"Cannot read '{text[:20]}'. Write name=value,name=value.")
    pairs = (f"{name}: {value}" for name, value in zip(parts[::2], parts[1::2], strict=True))
    return dict(read_yaml("\n".join(pairs), "name=value", typed) or {})


def _numbers(name: str, text: str | None) -> list[float] | None:
    words = text.strip("[]()").replace(",", " ").split() if text else ()
    return [read_number(name, word) for word in words] or None

"""Turns the words of a command line into models, images and attacks."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import typer
from torch import nn

from robustlens.analyses.heads import probe, restrict, zero_shot
from robustlens.analyses.image_loading import images_and_label_problem
from robustlens.analyses.named_models import load_model
from robustlens.attacks import ATTACKS, make
from robustlens.attacks.base import Attack
from robustlens.datasets import PROBE_IMAGES
from robustlens.datasets.batching import LabelledImages
from robustlens.datasets.own.collection import Classes
from robustlens.errors import RobustlensError, known_name
from robustlens.evaluation import checked_shift, checked_threat
from robustlens.models import HEADS
from robustlens.models.loading import hub
from robustlens.registry.settings import read_number
from robustlens.runtime.hardware.devices import best_device
from robustlens.runtime.reading.inputs import check_takes
from robustlens.runtime.reading.traits import Traits, traits_of
from robustlens.specs.credentials import revealed, scrubbed
from robustlens.specs.reading import read_yaml
from robustlens.storage import read_metadata


@dataclass(frozen=True)
class ModelOptions:
    """Holds the options that say how a model is built."""

    arch: str | None = None
    factory: str | None = None
    arguments: str | None = None
    mean: str | None = None
    std: str | None = None

    def load(self, model: str) -> nn.Module:
        """Load the model onto the best device, and print the options that it was built with.

        They are printed because a forgotten mean or std causes no error.
        """
        is_factory = _names_a_factory(model)
        arguments = _mapping(self.arguments or "", typed=True)
        network = load_model(
            None if is_factory else model,
            None if is_factory else self.arch,
            factory=model if is_factory else self.factory,
            arguments=revealed(arguments),
            mean=_numbers("mean", self.mean),
            std=_numbers("std", self.std),
        ).to(best_device())
        details = [f"{key} {value}" for key, value in vars(self).items() if value]
        if (traits := traits_of(network)).cropping:
            details += [f"revision {traits.revision}"] * bool(traits.revision)
            details.append(
                "its own crop" if self.mean or self.std else "its own standardisation and crop"
            )
        summary = f"{model}: {', '.join(details) or 'as it is'}."
        typer.echo(scrubbed(summary, arguments), err=True)
        return network

    def load_second(self, model: str, first: "ModelOptions", first_model: str) -> nn.Module:
        """Load the second model of a comparison.

        It inherits the options of `first` only if it is the same network with other weights.
        """
        is_another_network = hub.is_pretrained(model) or (
            _names_a_factory(model) and model != first_model
        )
        if not (is_another_network or self.arch or self.factory):
            inherited = {key: value or vars(first)[key] for key, value in vars(self).items()}
            if not (self.arguments or (model != first_model and _is_written_by_robustlens(model))):
                return ModelOptions(**inherited).load(model)
            network = ModelOptions(**inherited | {"mean": self.mean, "std": self.std}).load(model)
        else:
            network = self.load(model)
        lacks_mean_or_std = (first.mean and not self.mean) or (first.std and not self.std)
        if lacks_mean_or_std and not (
            traits_of(network).cropping or _is_written_by_robustlens(model)
        ):
            raise RobustlensError(
                "Say how the second model's input is standardised too, with --mean-b and "
                "--std-b. Give 0 and 1 if it is not."
            )
        return network


def _names_a_factory(model: str) -> bool:
    return ":" in model and not (hub.is_on_hub(model) or Path(model).exists())


def _is_written_by_robustlens(model: str) -> bool:
    """Return whether robustlens wrote these weights, which then record how they were trained."""
    is_safetensors = model.lower().endswith(".safetensors") and Path(model).is_file()
    return is_safetensors and "format_version" in read_metadata(Path(model))


@dataclass(frozen=True)
class ImageOptions:
    """Holds the options that say which images are read, and which head a model gets for them."""

    path: Path
    size: int | None
    split: str
    count: int
    classes: str | None
    head: str | None = None
    restrict: bool = False
    first: bool = False

    def prepare_for(
        self, network: nn.Module, name: str, labelled: bool = True
    ) -> tuple[nn.Module, LabelledImages]:
        """Return the network with its chosen head, and the images as that network takes them.

        If `labelled`, the images are refused when their labels may not match the network's outputs.
        """
        classless_traits = replace(traits_of(network), classes=())
        if self.head and known_name("head", self.head, HEADS) == "zero-shot":
            network = zero_shot(network, self._read(classless_traits, self.split, 1)[0].classes)
        elif self.head:
            training, _ = self._read(classless_traits, "train", PROBE_IMAGES)
            check_takes(network, training[:2][0], name)
            network = probe(network, training)
        images, label_problem = self._read(traits_of(network), self.split, self.count, self.first)
        if label_problem and labelled and not self.head:
            raise RobustlensError(label_problem)
        check_takes(network, images[:2][0], name)
        return restrict(network, images) if self.restrict else (network, images)

    def _read(
        self, traits: Traits, split: str, count: int, first: bool = False
    ) -> tuple[LabelledImages, str]:
        """Return the images, and a message if their labels may not match the model's outputs."""
        classes = _classes(self.classes)
        return images_and_label_problem(self.path, self.size, split, count, classes, traits, first)


def _classes(text: str | None) -> Classes:
    """Parse --classes, which is a list such as "cat,dog" or a mapping such as "cat=281,dog=207"."""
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
    """Build the attack that each text names. `eps` is the budget of each that names no budget."""
    parsed = map(name_and_settings, texts)
    sharing_eps = [
        (ATTACKS.find(name), settings) for name, settings in parsed if eps and "eps" not in settings
    ]
    if len({kind.unit_with(settings) for kind, settings in sharing_eps}) > 1:
        raise RobustlensError(
            "These attacks measure their budgets in different units, so one --eps cannot serve "
            "them all. Give each its own, as in l2:eps=0.5."
        )
    return [make_attack(text, eps) for text in texts]


def make_attack(text: str, eps: str | None = None) -> Attack:
    """Build the attack that the text names. `eps` is its budget unless the text names another."""
    name, settings = name_and_settings(text)
    return make(name, **{"eps": eps} | settings)


def parse_threat(text: str, eps: str | None) -> tuple[str, float, float | None]:
    """Return the norm, the budget and the largest shift in pixels of an audit's threat.

    The text is, for example, "l2", "l2:eps=0.5" or "spatial:degrees=9,pixels=1".
    """
    norm, settings = name_and_settings(text)
    if others := settings.keys() - {"eps", "degrees", "pixels"}:
        raise RobustlensError(f"An audit chooses its own {min(others)}. Give only a norm and eps.")
    norm, budget = checked_threat(norm, settings.get("eps", settings.get("degrees", eps)))
    return norm, budget, checked_shift(norm, settings.get("pixels"))


def typed_command(context: typer.Context) -> str:
    """Return the command with the options that were given, and without any credential."""
    words = ["robustlens", str(context.info_name)]
    for parameter in context.command.params:
        argument = context.params[str(parameter.name)]
        values = argument if isinstance(argument, list | tuple) else [argument]
        for value in (value for value in values if value != parameter.default):
            flag = parameter.opts[:1] if parameter.opts[0].startswith("-") else []
            words += flag if value is True else [*flag, _without_credentials(str(value))]
    return shlex.join(words)


def _without_credentials(text: str) -> str:
    """Hide the credentials in a word, which may hold a factory's or an attack's arguments."""
    with suppress(RobustlensError):
        text = scrubbed(text, _mapping(text, typed=True))
    with suppress(RobustlensError):
        text = scrubbed(text, name_and_settings(text)[1])
    return text


def name_and_settings(text: str) -> tuple[str, dict[str, Any]]:
    """Split "linf", "linf:eps=2/255,steps=10" or "module:name:eps=0.1" into name and settings."""
    name, *listed = re.split(r":(?=\s*\w+\s*=|{|$)", text, maxsplit=1)
    settings = _mapping("".join(listed), typed=":" in name)
    if name.partition(":")[0] in ATTACKS and ":" in name:
        raise RobustlensError(f"Cannot read '{text}'. Write name=value,name=value.")
    if empty := [key for key, value in settings.items() if value is None and ":" not in name]:
        raise RobustlensError(f"In '{text}', {empty[0]} has no value. Write name=value.")
    return name, settings


def _mapping(text: str, typed: bool) -> dict[str, Any]:
    """Parse "a=1,b=two", or a YAML mapping in braces."""
    if text.startswith("{"):
        mapping = read_yaml(text, "the braces", typed)
        return mapping if isinstance(mapping, dict) else {}
    # A comma starts a new pair only before a name and =, so a value may be a tuple or an address.
    before, *parts = re.split(r"(?:^|,)\s*(\w+)\s*=", text)
    if before or any(
        "," in value and not value.strip().startswith(tuple("([{'\"")) for value in parts
    ):
        raise RobustlensError(f"Cannot read '{text[:20]}'. Write name=value,name=value.")
    pairs = (f"{name}: {value}" for name, value in zip(parts[::2], parts[1::2], strict=True))
    return dict(read_yaml("\n".join(pairs), "name=value", typed) or {})


def _numbers(name: str, text: str | None) -> list[float] | None:
    """Parse a list of numbers such as "0.485,0.456,0.406". Return None if there are none."""
    words = text.strip("[]()").replace(",", " ").split() if text else ()
    return [read_number(name, word) for word in words] or None

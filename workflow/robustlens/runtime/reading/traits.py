"""Attaches facts to a model: its name, how its images are cropped, and what its outputs mean."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

ATTRIBUTE = "robustlens_traits"
NO_CLASSIFIER = (
    "{} is an encoder, and has no classifier. Give it one with robustlens.probe, --head linear or "
    "`head: linear`; or attack its embedding with objective=features."
)


@dataclass(frozen=True)
class Cropping:
    """A `Cropping` is a library's own resizing of a PIL image to bytes (height, width, 3)."""

    shape: tuple[int, int]  # the height and the width
    apply: Callable[[Any], Any]


@dataclass(frozen=True)
class Traits:
    """`Traits` are the facts that are known about a model beyond its layers and weights.

    `classes` has the names of each output: its WordNet id if it has one, and then its label.
    """

    name: str = ""
    revision: str = ""
    cropping: Cropping | None = None
    classes: tuple[tuple[str, ...], ...] = ()
    is_encoder: bool = False
    is_classifier: bool = False  # A model of unknown kind is neither an encoder nor a classifier.
    logits: str = ""  # which logits compete, if there was a choice, such as "10 of 1,000"
    new_head: tuple[str, ...] = ()  # the classes of a new last layer that was added for training

    @property
    def title(self) -> str:
        return f"{self.name}@{self.revision[:10]}" if self.revision else self.name


def traits_of(model: Any) -> Traits:
    """Return the traits that are attached to the model, or empty traits if there are none."""
    return getattr(model, ATTRIBUTE, None) or Traits()


def set_traits(model: Any, traits: Traits) -> None:
    """Attach the traits to the model, as an attribute."""
    setattr(model, ATTRIBUTE, traits)

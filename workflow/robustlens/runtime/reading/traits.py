"""What a model says of itself: its name, how its images are cropped, and what its outputs mean."""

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
    """A library's own resizing, from a PIL image to bytes (height, width, 3)."""

    shape: tuple[int, int]  # the height and the width
    apply: Callable[[Any], Any]


@dataclass(frozen=True)
class Traits:
    """Each of `classes` is an output's names: its WordNet id if it has one, and then its label."""

    name: str = ""
    revision: str = ""
    cropping: Cropping | None = None
    classes: tuple[tuple[str, ...], ...] = ()
    is_encoder: bool = False
    is_classifier: bool = False  # A model that says nothing of itself is neither.
    logits: str = ""  # which of them compete, in words, if there was a choice
    new_head: tuple[str, ...] = ()  # the classes of a last layer that it got for a training

    @property
    def title(self) -> str:
        return f"{self.name}@{self.revision[:10]}" if self.revision else self.name


def traits_of(model: Any) -> Traits:
    return getattr(model, ATTRIBUTE, None) or Traits()


def set_traits(model: Any, traits: Traits) -> None:
    setattr(model, ATTRIBUTE, traits)

"""Defines what the declaration of an attack holds: its settings, its cost and its budget's unit."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from robustlens.registry import Component
from robustlens.runtime.plugins import keywords_of, takes

if TYPE_CHECKING:
    from robustlens.attacks.base import Attack


PIXELS = "the largest change of a value in [0, 1]"


def in_levels(change: float, digits: int = 4) -> str:
    """Format a change of pixel value in grey levels, such as 8/255 or 0.5/255.

    The change is written as a decimal instead if three decimal places express it exactly, or if it
    is not a multiple of a quarter of a grey level.
    """
    quarters = 4 * 255 * change
    if math.isclose(quarters, round(quarters)) and not math.isclose(change, round(change, 3)):
        return f"{round(quarters) / 4:g}/255"
    return f"{change:.{digits}g}"


def two_per_step(settings: Mapping[str, Any]) -> float:
    """Return the cost of an attack that takes one forward and one backward pass in each step."""
    keys = "steps", "restarts", "targets", "draws"
    return 2.0 * math.prod(settings.get(key) or 1 for key in keys)


@dataclass(frozen=True)
class AttackKind(Component):
    """An `AttackKind` is the declaration of an attack, which can be read without importing torch.

    Its `code` names a dataclass that derives from `base.Attack` and has a field for each setting.
    """

    unit: str = ""  # what eps measures, if other attacks share that unit
    # Returns the cost: how often an image passes through the network, forward or backward. Its
    # argument holds the settings, the number of `classes`, and whether the attack `trains` a model.
    passes: Callable[[Mapping[str, Any]], float] = two_per_step
    # Repeats the class's `may_round`, so that the cost can be estimated without importing torch.
    may_round: bool = field(default=True, kw_only=True)
    renders: bool = False  # whether the attack's own arithmetic adds noticeably to the cost
    replayable: bool = True  # whether the attack never waits for the device, as a CUDA graph needs
    # Training runs only `perturb`. Raise this along with `revision` if `perturb`'s results change.
    training_revision: int = field(default=1, kw_only=True)
    # Maps a setting to the revision that applies when it is passed.
    # For example, CW with `c` stays at revision 1.
    earlier_revisions: Mapping[str, int] = field(default_factory=dict, kw_only=True)

    @cached_property
    def in_training(self) -> "AttackKind":
        """The declaration of this attack as training uses it, which has a revision of its own."""
        return replace(self, kind="training attack", revision=self.training_revision)

    def with_settings(self, settings: Mapping[str, Any]) -> "AttackKind":
        """Return this declaration at the revision that applies to these settings."""
        earlier = [revision for key, revision in self.earlier_revisions.items() if key in settings]
        return replace(self, revision=min(earlier)) if earlier else self

    def with_keywords(self, keywords: Mapping[str, Any]) -> "Attack":
        """Build a plug-in attack from the keyword arguments that its code takes."""
        from robustlens.attacks.functions import plugin_attack

        return plugin_attack(self.load(), self.name, keywords)

    def build(self, settings: Mapping[str, Any]) -> "Attack":
        """Build the attack from its settings. A setting that is left out takes its default."""
        if self.is_plugin:
            return self.with_keywords(keywords_of(settings))
        attack: Attack = self.load()(**self.completed(settings), name=self.name)
        return attack

    @property
    def has_budget(self) -> bool:
        return "eps" in self.settings

    @property
    def is_for_training(self) -> bool:
        """Whether the attack's changes are bounded, so that a network can be trained against it."""
        return self.has_budget or "degrees" in self.settings

    def takes(self, setting: str) -> bool:
        """Return whether the attack has this setting or, as a plug-in, a parameter of this name."""
        if not self.is_plugin:
            return setting in self.settings
        return takes(self.load(), setting)

    def unit_with(self, settings: Mapping[str, Any]) -> str:
        """Return what eps measures. Attacks can share a budget only if their units are equal."""
        norm = settings.get("norm") if "norm" in self.settings else None
        return str(norm) if norm and norm != "linf" else self.unit or self.name

    def budget_text(self, eps: float, digits: int = 4) -> str:
        """Format a budget: in grey levels for l-inf attacks and plug-ins, and else as a decimal."""
        return (
            in_levels(eps, digits) if self.unit == PIXELS or self.is_plugin else f"{eps:.{digits}g}"
        )

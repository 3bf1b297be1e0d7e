"""What the declaration of an attack holds: its settings, its cost and the unit of its budget."""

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
    """Grey levels read as a fraction, such as 8/255 or 0.5/255, unless a short decimal says it."""
    quarters = 4 * 255 * change
    if math.isclose(quarters, round(quarters)) and not math.isclose(change, round(change, 3)):
        return f"{round(quarters) / 4:g}/255"
    return f"{change:.{digits}g}"


def two_per_step(settings: Mapping[str, Any]) -> float:
    keys = "steps", "restarts", "targets", "draws"
    return 2.0 * math.prod(settings.get(key) or 1 for key in keys)


@dataclass(frozen=True)
class AttackKind(Component):
    """`code` is a dataclass that derives from `base.Attack`, with a field for each setting."""

    unit: str = ""  # what eps measures, if other attacks measure it too
    # The cost: how often an image passes through the network, forward or backward. It is given
    # the settings, the number of `classes`, and whether it `trains` a network.
    passes: Callable[[Mapping[str, Any]], float] = two_per_step
    may_round: bool = field(default=True, kw_only=True)  # as its class has it, for the cost
    renders: bool = False  # whether the attack's own arithmetic adds noticeably to that
    replayable: bool = True  # whether it never waits for the device, as a CUDA graph requires
    # Training runs only `perturb`. Raise this with `revision` if the numbers of that change too.
    training_revision: int = field(default=1, kw_only=True)
    # An earlier revision, which still holds wherever its setting is given.
    unrevised: Mapping[str, int] = field(default_factory=dict, kw_only=True)

    @cached_property
    def in_training(self) -> "AttackKind":
        return replace(self, kind="training attack", revision=self.training_revision)

    def with_settings(self, given: Mapping[str, Any]) -> "AttackKind":
        earlier = [revision for key, revision in self.unrevised.items() if key in given]
        return replace(self, revision=min(earlier)) if earlier else self

    def with_keywords(self, keywords: Mapping[str, Any]) -> "Attack":
        from robustlens.attacks.functions import plugin_attack

        return plugin_attack(self.load(), self.name, keywords)

    def build(self, given: Mapping[str, Any]) -> "Attack":
        if self.is_plugin:
            return self.with_keywords(keywords_of(given))
        attack: Attack = self.load()(**self.completed(given), name=self.name)
        return attack

    @property
    def has_budget(self) -> bool:
        return "eps" in self.settings

    @property
    def is_for_training(self) -> bool:
        """Whether its changes are bounded, so that a network can be trained against it."""
        return self.has_budget or "degrees" in self.settings

    def takes(self, setting: str) -> bool:
        """Whether it has that setting or, if it is a plug-in, a parameter of that name."""
        if not self.is_plugin:
            return setting in self.settings
        return takes(self.load(), setting)

    def unit_with(self, settings: Mapping[str, Any]) -> str:
        """What eps measures. Attacks can share a budget only if this is the same."""
        norm = settings.get("norm") if "norm" in self.settings else None
        return str(norm) if norm and norm != "linf" else self.unit or self.name

    def budget_text(self, eps: float, digits: int = 4) -> str:
        return (
            in_levels(eps, digits) if self.unit == PIXELS or self.is_plugin else f"{eps:.{digits}g}"
        )

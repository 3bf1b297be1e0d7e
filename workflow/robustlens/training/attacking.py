"""Provides the `attack` argument of a loss, which attacks the network that is being trained."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from torch import Generator, Tensor

from robustlens.attacks import ATTACKS
from robustlens.attacks.base import Attack
from robustlens.attacks.functions import FunctionAttack
from robustlens.errors import RobustlensError, known_name
from robustlens.runtime.modes import constant_weights, evaluation_mode, keeping_buffers
from robustlens.specs import Objective
from robustlens.training.step.forward import Forward

Search = Callable[[], Tensor]


@dataclass(frozen=True)
class TrainingAttack:
    """A `TrainingAttack` makes adversarial images against the network's current weights.

    A loss calls it with images and labels, and with any settings to change for that call.
    `more_methods` are the further attacks of a loss that trains against several threat models.
    """

    method: Attack
    forward: Forward
    generator: Generator
    objective: Objective
    smoothing: float  # the label smoothing that was applied to the batch's labels
    # Every search goes through `run`. AWP computes a loss twice, and reuses the first images.
    run: Callable[[Search], Tensor]
    more_methods: Sequence[Attack] = ()

    def __post_init__(self) -> None:
        for method in (self.method, *self.more_methods):
            _check_runs_once(method)

    def __call__(self, images: Tensor, labels: Tensor, **settings: Any) -> Tensor:
        method = _changed(self.method, settings) if settings else self.method
        labels = self.unsmoothed(labels)
        if labels.ndim == 2 and not method.climbs_cross_entropy:
            labels = labels.argmax(1)  # Such an attack takes class indices, not probabilities.
        network = self.forward.network
        return self.search(lambda: method.perturb(network, images, labels, self.generator))

    def unsmoothed(self, labels: Tensor) -> Tensor:
        """Return the labels with their label smoothing undone.

        Smoothing belongs to the loss that is minimised, so an attack gets unsmoothed labels.
        """
        if not (self.smoothing and labels.ndim == 2):
            return labels
        return ((labels - self.smoothing / labels.shape[1]) / (1 - self.smoothing)).clamp(0, 1)

    def search(self, find: Search) -> Tensor:
        """Run `find`, a loss's own search for adversarial images, and return those images."""
        with self.searching():
            return self.run(find)

    @contextmanager
    def searching(self) -> Iterator[None]:
        """Hold the weights constant, and put the network in the mode in which it is attacked."""
        network = self.forward.network
        with constant_weights(network), self.forward.giving_logits(), ExitStack() as mode:
            if self.objective.evaluation_mode:
                mode.enter_context(evaluation_mode(network))
            elif self.objective.keeps_statistics:
                mode.enter_context(keeping_buffers(network))
            yield

    def at_share_of_budget(self, share: float) -> "TrainingAttack":
        """Return the same attacks with `share` times their budgets."""
        first, *others = (
            _changed(method, {"eps": share * method.settings["eps"]})
            for method in (self.method, *self.more_methods)
        )
        return replace(self, method=first, more_methods=others)

    @property
    def each(self) -> list["TrainingAttack"]:
        """Return a separate attack for each threat model."""
        methods = self.method, *self.more_methods
        return [replace(self, method=method, more_methods=()) for method in methods]


def _changed(method: Attack, settings: Mapping[str, Any]) -> Attack:
    """Return a copy of an attack with some of its settings changed.

    Unless `step_size` is among the changes, it is rescaled so that steps x step_size / eps stays
    the same. That applies only to an attack whose default step size depends on its other settings.
    """
    if isinstance(method, FunctionAttack):
        return replace(method, arguments={**method.arguments, **settings})
    changes: dict[str, Any] = {
        known_name(f"setting of the attack {method.name}", key, vars(method).keys() - {"name"}): (
            value.item() if isinstance(value, Tensor) and value.numel() == 1 else value
        )
        for key, value in settings.items()
    }
    if method.name in ATTACKS:
        kind, old = ATTACKS[method.name], method.settings
        changes = kind.checked(changes)
        follows = "step_size" in old.keys() - changes.keys() and kind.settings["step_size"].follows
        if follows and old["eps"]:
            new = old | changes
            ratio = new["eps"] / old["eps"] * old["steps"] / max(new["steps"], 1)
            changes["step_size"] = ratio * old["step_size"]
    _check_runs_once(changed := replace(method, **changes))
    return changed


def _check_runs_once(method: Attack) -> None:
    """Refuse the settings that would be silently ignored, since training calls only `perturb`."""
    ignored = (
        {"restarts", "targets", "draws", "objective"} if method.climbs_cross_entropy else set()
    )
    if method.name in ATTACKS:
        for key in method.settings.keys() & (ignored | {"target"}):
            raise RobustlensError(f"A training's attack takes no `{key}`. Leave it out.")

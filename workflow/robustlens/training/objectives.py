"""A spec's objective as one function of a batch: its loss, with its attack and settings."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from torch import Generator, Tensor, nn

from robustlens import attacks
from robustlens.attacks.base import Attack
from robustlens.runtime.modes import constant_weights, evaluation_mode
from robustlens.specs import Objective
from robustlens.training import LOSSES


@dataclass(frozen=True)
class TrainingAttack:
    """The run's attack on the network as it is now. A loss calls it with images and labels."""

    method: Attack
    network: nn.Module
    generator: Generator
    in_evaluation_mode: bool

    def __call__(self, images: Tensor, labels: Tensor) -> Tensor:
        with self.searching():
            return self.method.perturb(self.network, images, labels, self.generator)

    @contextmanager
    def searching(self) -> Iterator[None]:
        """The network's state during the attack, for a loss that runs a search of its own."""
        mode = evaluation_mode(self.network) if self.in_evaluation_mode else nullcontext()
        with constant_weights(self.network), mode:
            yield


class BatchLoss:
    def __init__(self, objective: Objective, network: nn.Module, generator: Generator) -> None:
        kind, method = LOSSES.find(objective.name), attack_of(objective)
        self._function, self._network = kind.load(), network
        self._attack = method and TrainingAttack(
            method, network, generator, objective.evaluation_mode
        )
        self._settings = kind.completed(
            {key: getattr(objective, key, None) for key in kind.settings}
        )
        self.replayable = kind.replayable and (
            not method or attacks.ATTACKS[method.name].replayable
        )

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor | None]:
        """The loss and, if the function returns them too, the logits whose accuracy is logged."""
        found = self._function(self._network, images, labels, self._attack, **self._settings)
        return (found, None) if isinstance(found, Tensor) else found


def attack_of(objective: Objective) -> Attack | None:
    attack = objective.attack
    return attacks.ATTACKS.find(attack.name).build(attack.settings) if attack else None

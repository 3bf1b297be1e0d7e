"""A spec's objective as one function of a batch: its loss, with its attacks and settings."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from torch import Generator, Tensor, nn

from robustlens.attacks import ATTACKS
from robustlens.attacks.base import Attack
from robustlens.errors import RobustlensError
from robustlens.runtime.modes import constant_weights, evaluation_mode
from robustlens.runtime.plugins import check_call, keywords_of, takes
from robustlens.specs import Objective
from robustlens.training import LOSSES, LossKind

Search = Callable[[], Tensor]


@dataclass(frozen=True)
class TrainingAttack:
    """The run's attack on the network as it is now. A loss calls it with images and labels."""

    method: Attack
    network: nn.Module
    generator: Generator
    in_evaluation_mode: bool
    run: Callable[[Search], Tensor]  # AWP takes a loss twice, and must get the same images again.
    more_methods: Sequence[Attack] = ()

    def __call__(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.search(
            lambda: self.method.perturb(self.network, images, labels, self.generator)
        )

    def search(self, find: Search) -> Tensor:
        """For a loss that looks for its adversarial images itself."""
        with self.searching():
            return self.run(find)

    @contextmanager
    def searching(self) -> Iterator[None]:
        mode = evaluation_mode(self.network) if self.in_evaluation_mode else nullcontext()
        with constant_weights(self.network), mode:
            yield

    @property
    def each(self) -> list["TrainingAttack"]:
        """One for each threat."""
        methods = self.method, *self.more_methods
        return [replace(self, method=method, more_methods=()) for method in methods]


@dataclass(frozen=True)
class Parts:
    """An objective's loss and attacks. The library may be handed them in place of their names."""

    loss: LossKind
    attacks: Sequence[Attack] = field(default_factory=tuple)

    @classmethod
    def of(cls, objective: Objective) -> "Parts":
        attacks = [ATTACKS.find(one.name).build(one.settings) for one in objective.attacks]
        return cls(LOSSES.find(objective.name), attacks)


class BatchLoss:
    """`progress` runs from 0 to 1 over the training, for a loss that asks for it."""

    def __init__(
        self,
        objective: Objective,
        network: nn.Module,
        generator: Generator,
        parts: Parts | None = None,
    ) -> None:
        parts = parts or Parts.of(objective)
        kind, self._network, self.progress = parts.loss, network, 0.0
        self._function, self._name = kind.load(), kind.name
        self._runs: list[Callable[[Search], Tensor]] = [lambda find: find()]  # The last one holds.
        runs = self._runs
        self._attack = None
        if parts.attacks:
            _check_runs_once(parts.attacks)
            first, *others = parts.attacks
            mode = objective.evaluation_mode
            self._attack = TrainingAttack(
                first, network, generator, mode, lambda find: runs[-1](find), others
            )
        stored = {key: getattr(objective, key, None) for key in kind.settings}
        self._keywords = keywords_of(kind.completed(stored | json.loads(objective.settings)))
        offered = {"generator": generator, "progress": 0.0}
        self._keywords |= {key: one for key, one in offered.items() if takes(self._function, key)}
        check_call(self._function, kind.name, "network images labels attack", self._keywords)
        # A graph would replay the first value of `progress` for ever.
        self.replayable = (
            (kind.replayable or getattr(self._function, "replayable", False))
            and not (objective.weight_perturbation or "progress" in self._keywords)
            and all(map(_is_replayable, parts.attacks))
        )

    def __call__(self, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor | None]:
        """The loss and, if the function returns them too, the logits whose accuracy is logged."""
        if "progress" in self._keywords:
            self._keywords["progress"] = self.progress
        found = self._function(self._network, images, labels, self._attack, **self._keywords)
        loss, logits = found if isinstance(found, tuple) and len(found) == 2 else (found, None)
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise RobustlensError(
                f"The loss {self._name} must return one number, as a tensor that depends on the "
                "weights. Take the mean over the batch, and call neither item() nor detach()."
            )
        return loss.reshape(()), logits

    @contextmanager
    def searching_with(self, run: Callable[[Search], Tensor]) -> Iterator[None]:
        self._runs.append(run)
        try:
            yield
        finally:
            self._runs.pop()


def _is_replayable(attack: Attack) -> bool:
    if attack.name in ATTACKS:
        return ATTACKS[attack.name].replayable
    return bool(getattr(attack, "replayable", False))


def _check_runs_once(attacks: Sequence[Attack]) -> None:
    """Training calls an attack's bare `perturb`, which would ignore these in silence."""
    for attack in (one for one in attacks if one.climbs_cross_entropy and one.name in ATTACKS):
        for key in attack.settings.keys() & {"restarts", "targets", "draws", "objective"}:
            raise RobustlensError(f"A training's attack takes no `{key}`. Leave it out.")

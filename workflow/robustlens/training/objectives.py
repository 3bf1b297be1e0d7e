"""Turns a spec's objective (a loss, its attacks and its settings) into a function of a batch."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from torch import Generator, Tensor, nn

from robustlens.attacks import ATTACKS
from robustlens.attacks.base import Attack
from robustlens.errors import RobustlensError
from robustlens.registry import Component
from robustlens.runtime.plugins import check_call, keywords_of, takes
from robustlens.specs import Model, Objective
from robustlens.training import LOSSES, SCHEDULES, LossKind
from robustlens.training.attacking import Search, TrainingAttack
from robustlens.training.batches.epochs import Batch
from robustlens.training.step.forward import Forward

# The columns that the trainer itself gives metrics.csv.
OWN_COLUMNS = re.compile(
    r"epoch|learning_rate|seconds|(train|(clean|adversarial)_val|held_out|multi_step)_(loss|accuracy)"
)


@dataclass(frozen=True)
class Parts:
    """Holds a training's loss, attacks and schedule, which a library call may pass as objects."""

    loss: LossKind
    attacks: Sequence[Attack] = field(default_factory=tuple)
    schedule: Component = SCHEDULES["constant"]
    given_attack: Attack | None = None  # the attack, if the user passed it as an object

    @classmethod
    def of(cls, spec: Model) -> "Parts":
        """Return the loss, attacks and schedule that `spec` names."""
        loss, schedule = LOSSES.find(spec.objective.name), SCHEDULES.find(spec.recipe.schedule)
        return cls(loss, attacks_of(spec.objective), schedule)


def attacks_of(objective: Objective) -> list[Attack]:
    """Build the attacks that `objective` names."""
    return [ATTACKS.find(attack.name).build(attack.settings) for attack in objective.attacks]


@dataclass(frozen=True)
class LossTerms:
    """Holds what a loss returned. `terms` are further numbers to log, each a batch's mean."""

    loss: Tensor
    logits: Tensor | None = None
    terms: Mapping[str, Tensor | float] = field(default_factory=dict)


class BatchLoss:
    """A `BatchLoss` is a loss with its network, attack and settings, ready to take a batch.

    `code` is the loss's function, or the instance of its class. The trainer keeps `epoch` (from 1)
    and `progress` (from 0 to 1) up to date. `smoothing` is the label smoothing that was applied to
    the batch's labels.
    """

    def __init__(
        self,
        objective: Objective,
        forward: Forward,
        generator: Generator,
        parts: Parts | None = None,
        smoothing: float = 0.0,
    ) -> None:
        parts = parts or Parts(LOSSES.find(objective.name), attacks_of(objective))
        self._kind, self._forward, self._generator = parts.loss, forward, generator
        self.epoch, self.progress = 1, 0.0
        # This is a stack of the ways to run a search, and its last entry is the one in use.
        self._runs: list[Callable[[Search], Tensor]] = [lambda find: find()]
        self._attack, self._eps_warm_up = None, objective.eps_warm_up
        if parts.attacks:
            runs, (first, *others) = self._runs, parts.attacks
            self._attack = TrainingAttack(
                first, forward, generator, objective, smoothing, lambda find: runs[-1](find), others
            )
        self.code, self._keywords = _built(self._kind, objective)
        call = self.code.forward if isinstance(self.code, nn.Module) else self.code
        offered = "generator", "progress", "epoch", "indices"
        self.asks_for = {key for key in offered if takes(call, key) and key not in self._keywords}
        keywords = self._keywords | dict.fromkeys(self.asks_for)
        check_call(call, self._kind.name, "network images labels attack", keywords)
        # A CUDA graph would replay the first value of `progress` or `epoch` for ever.
        self.replayable = (
            (self._kind.replayable or getattr(self.code, "replayable", False))
            and not (objective.weight_perturbation or objective.eps_warm_up)
            and not self.asks_for & {"progress", "epoch"}
            and all(map(_is_replayable, parts.attacks))
        )

    @property
    def module(self) -> nn.Module:
        """Return the module with the loss's parameters and buffers. A function's is empty."""
        return self.code if isinstance(self.code, nn.Module) else nn.Module()

    def __call__(self, batch: Batch) -> LossTerms:
        available = {"generator": self._generator, "progress": self.progress, "epoch": self.epoch}
        available["indices"] = batch.indices
        keywords = self._keywords | {key: available[key] for key in self.asks_for}
        # A user's loss gets what a plain loop would: contiguous images, and the network's outputs.
        is_plugin = self._kind.is_plugin
        images = batch.images.contiguous() if is_plugin else batch.images
        attack = self._attack
        if attack and self.progress < self._eps_warm_up:
            attack = attack.at_share_of_budget(self.progress / self._eps_warm_up)
        with self._forward.running(), nullcontext() if is_plugin else self._forward.giving_logits():
            network = self._forward.network
            return self._loss_terms(self.code(network, images, batch.labels, attack, **keywords))

    @contextmanager
    def searching_with(self, run: Callable[[Search], Tensor]) -> Iterator[None]:
        """Within this context, hand every search for adversarial images to `run`."""
        self._runs.append(run)
        try:
            yield
        finally:
            self._runs.pop()

    def _loss_terms(self, returned: Any) -> LossTerms:
        """Check and unpack a loss's result: a tensor, a pair of loss and logits, or a dict."""
        loss, logits, terms = returned, None, {}
        if isinstance(returned, Mapping):
            terms = dict(returned)
            loss, logits = terms.pop("loss", None), terms.pop("logits", None)
        elif isinstance(returned, tuple) and len(returned) == 2:
            loss, logits = returned
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise RobustlensError(
                f"The loss {self._kind.name} must return one number (alone, before the logits, "
                "or in a dict as 'loss'), "
                "as a tensor that depends on the weights. Take the mean over the batch, and call "
                "neither item() nor detach()."
            )
        means = {name: self._mean_of(name, term) for name, term in terms.items()}
        return LossTerms(loss.reshape(()), logits, means)

    def _mean_of(self, name: Any, term: Any) -> Tensor | float:
        """Check the name and type of a term that a loss logs, and return the term's mean."""
        is_plain_name = isinstance(name, str) and re.fullmatch(r"\w[\w ./-]*", name)
        if not is_plain_name or OWN_COLUMNS.fullmatch(name):
            raise RobustlensError(
                f"The loss {self._kind.name} logs {name!r}, which cannot be a new column of "
                "metrics.csv. Choose another name, of letters, digits and _."
            )
        if not isinstance(term, Tensor | Real):
            raise RobustlensError(
                f"The loss {self._kind.name} logs '{name}' as {type(term).__name__}. Give a number "
                "or a tensor."
            )
        return term.detach().float().mean() if isinstance(term, Tensor) else float(term)


def _built(kind: LossKind, objective: Objective) -> tuple[Any, dict[str, Any]]:
    """Return the loss's callable, and the keywords to call it with.

    A loss that is a class takes its keywords when it is built, so none are returned for it.
    """
    stored = {key: getattr(objective, key, None) for key in kind.settings}
    code, keywords = (
        kind.load(),
        keywords_of(kind.completed(stored | json.loads(objective.settings))),
    )
    if not isinstance(code, type):
        return code, keywords
    if code.__init__ is nn.Module.__init__ and keywords:  # type: ignore[misc]
        raise RobustlensError(f"{kind.name} has no __init__ that could take its `arguments`.")
    check_call(code, kind.name, "", keywords)
    return code(**keywords), {}


def _is_replayable(attack: Attack) -> bool:
    if attack.name in ATTACKS:
        return ATTACKS[attack.name].replayable
    return bool(getattr(attack, "replayable", False))

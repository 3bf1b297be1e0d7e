"""Chooses an audit's attacks for each threat model, and measures changes against the budget."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from robustlens.attacks import ATTACKS, make
from robustlens.attacks.base import Attack
from robustlens.attacks.search.losses import cross_entropy
from robustlens.attacks.search.randomness import BatchGenerators
from robustlens.attacks.search.victim import Victim
from robustlens.attacks.threats.norms import NORMS
from robustlens.attacks.threats.sparse import Sparse
from robustlens.errors import RobustlensError
from robustlens.evaluation import PGD_STEPS, Effort
from robustlens.runtime.reading.checks import RANGE_TOLERANCE


@dataclass(frozen=True)
class SearchedThreat(ABC):
    """A `SearchedThreat` is a threat model that allows too many changes to try them all."""

    norm: str
    eps: float

    @abstractmethod
    def pgd(self, images: Tensor, factor: int = 1) -> Attack:
        """Return the plain attack that a paper would report, at `factor` times the budget."""

    @abstractmethod
    def one_step(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        """Return the images after a single gradient step, as in FGSM."""

    @abstractmethod
    def white_box(self, effort: Effort, is_random: bool) -> dict[str, Attack]:
        """Return the strong gradient attacks, by their names in the audit's table."""

    @abstractmethod
    def longer(self, effort: Effort) -> Attack:
        """Return an untargeted gradient attack with twice the effort's steps."""

    @abstractmethod
    def black_box(self, queries: int) -> Attack:
        """Return an attack that needs no gradient. `queries` is the allowance of Square."""

    @abstractmethod
    def random_point(self, images: Tensor, generators: BatchGenerators) -> Tensor:
        """Return the images with a random change that is within the budget."""

    @abstractmethod
    def size_of_change(self, attacked: Tensor, images: Tensor) -> Tensor:
        """Return the size of each image's change, in the units of `eps`."""

    def check_within(self, name: str, attacked: Tensor, images: Tensor) -> None:
        """Refuse the images of the attack `name` if any exceeds the budget beyond rounding."""
        largest = float(self.size_of_change(attacked, images).max())
        rounding = self.size_of_change(images + RANGE_TOLERANCE / 100, images).max()
        if largest > 1.0001 * self.eps + max(float(rounding), RANGE_TOLERANCE / 10):
            raise RobustlensError(
                f"{name} left the audit's budget: it changed an image by {largest:.4g} under "
                f"{self.norm}, and eps is {self.eps:.4g}. Project its result."
            )


class Ball(SearchedThreat):
    """A `Ball` is an l-inf, l2 or l1 threat model, for which AutoAttack is designed."""

    def pgd(self, images: Tensor, factor: int = 1) -> Attack:
        eps = factor * self.eps
        return make(self.norm, eps=min(eps, 1) if self.norm == "linf" else eps, steps=PGD_STEPS)

    def one_step(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        norm = NORMS[self.norm]
        step = norm.ascent(victim.loss_gradients(images, cross_entropy, labels)[2], images)
        return norm.project(images + self.eps * step, images, self.eps)

    def white_box(self, effort: Effort, is_random: bool) -> dict[str, Attack]:
        restarts = effort.l1_restarts if self.norm == "l1" and not is_random else 1
        attacks = {"apgd-ce": self._part("apgd-ce", steps=effort.steps, restarts=restarts)}
        if is_random:
            return attacks | {"apgd-dlr": self._part("apgd-dlr", steps=effort.steps)}
        attacks["apgd-t"] = self._part("apgd-t", steps=effort.steps, targets=effort.targets)
        if effort.runs_fab:
            attacks["fab-t"] = self._part("fab", steps=effort.steps, targets=effort.targets)
        return attacks

    def longer(self, effort: Effort) -> Attack:
        return self._part("apgd-ce", steps=2 * effort.steps)

    def black_box(self, queries: int) -> Attack:
        return self._part("square", queries=queries)

    def random_point(self, images: Tensor, generators: BatchGenerators) -> Tensor:
        return NORMS[self.norm].random_point(images, self.eps, generators)

    def size_of_change(self, attacked: Tensor, images: Tensor) -> Tensor:
        return NORMS[self.norm].length(attacked - images).flatten()

    def _part(self, name: str, **settings: int) -> Attack:
        return make(name, norm=self.norm, eps=self.eps, **settings)


class FewPixels(SearchedThreat):
    """`FewPixels` is an l0 or patch threat model, which may change only a few pixels."""

    def pgd(self, images: Tensor, factor: int = 1) -> Attack:
        most = min(images.shape[2:]) if self.norm == "patch" and factor > 1 else torch.inf
        return self._attack(eps=min(factor * self.eps, most), steps=PGD_STEPS, targets=0)

    def one_step(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        return self._attack(steps=1, targets=0).run(victim, images, labels, generators)

    def white_box(self, effort: Effort, is_random: bool) -> dict[str, Attack]:
        return {"targeted": self._attack(steps=effort.steps, targets=effort.targets)}

    def longer(self, effort: Effort) -> Attack:
        return self._attack(steps=2 * effort.steps, targets=0)

    def black_box(self, queries: int) -> Attack:
        """Return Sparse-RS, whose authors give it twice the queries of Square."""
        return make("sparse-rs", norm=self.norm, eps=self.eps, queries=2 * queries)

    def random_point(self, images: Tensor, generators: BatchGenerators) -> Tensor:
        return self._attack().search(images, generators).start

    def size_of_change(self, attacked: Tensor, images: Tensor) -> Tensor:
        return self._attack().size_of_change(attacked, images)

    def _attack(self, **settings: float) -> Sparse:
        attack = make(self.norm, **{"eps": self.eps} | settings)
        assert isinstance(attack, Sparse)
        return attack


def searched_threat(norm: str, eps: float) -> SearchedThreat | None:
    """Return the threat model of `norm`, or None for "spatial", whose whole grid is tried."""
    return None if norm == "spatial" else (Ball if norm in NORMS else FewPixels)(norm, eps)


def further_attack(attack: Any, norm: str, eps: float, **settings: Any) -> Attack:
    """Build a user's attack for an audit. It gets the audit's `eps` and `norm` if it takes them."""
    if norm == "spatial":
        raise RobustlensError(
            "A spatial audit tries its whole grid, and cannot hold another attack to its budget. "
            "Leave `attacks` out."
        )
    if isinstance(attack, Attack):
        return attack
    if not (isinstance(attack, str) or callable(attack)):
        raise RobustlensError(
            f"{attack!r} is not an attack. Give a function (model, images, labels)."
        )
    kind, threat = ATTACKS.find(attack), {"norm": norm, "eps": eps}
    return make(attack, **{key: threat[key] for key in threat if kind.takes(key)} | settings)

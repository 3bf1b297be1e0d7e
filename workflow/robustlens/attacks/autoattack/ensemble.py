"""Defines AutoAttack (Croce and Hein 2020 and 2021), and each of its parts as a separate attack."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor, nn

from robustlens.attacks import CUSTOMARY_BUDGETS, MOST_TARGETS
from robustlens.attacks.autoattack.apgd import apgd, random_start
from robustlens.attacks.autoattack.fab import fab
from robustlens.attacks.autoattack.square import random_search, squares_for
from robustlens.attacks.base import Attack
from robustlens.attacks.search.losses import cross_entropy, logit_ratio, rivals_of
from robustlens.attacks.search.randomness import BatchGenerators
from robustlens.attacks.search.runs import Run, all_rows, run_in_turn, sharing_passes
from robustlens.attacks.search.victim import Victim, rows_where
from robustlens.attacks.threats.norm_balls import check_linf_budget
from robustlens.attacks.threats.norms import NORMS
from robustlens.errors import RobustlensError

DRAWS = 20  # the passes through a random model that each gradient is averaged over
L1_RESTARTS = L1_TARGETS = 5


@dataclass(frozen=True)
class _InAnyNorm(Attack):
    """Holds what AutoAttack and its parts share: a budget under the l-inf, l2 or l1 `norm`.

    If `eps` is None, the norm's customary budget is used.
    """

    eps: float
    norm: str = field(default="linf", kw_only=True)
    target: int | None = field(default=None, kw_only=True)  # the class to be reached

    reads_only_logits = may_round = True

    def __post_init__(self) -> None:
        eps: Any = self.eps
        object.__setattr__(self, "eps", CUSTOMARY_BUDGETS[self.norm] if eps is None else eps)
        if self.norm == "linf":
            check_linf_budget(self.eps)
        if getattr(self, "steps", 1) < 1:
            raise RobustlensError("APGD and FAB need at least one step.")

    @property
    def class_to_reach(self) -> int | None:
        return self.target

    @property
    def budget_norm(self) -> float:  # type: ignore[override]
        return NORMS[self.norm].order

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        generators = BatchGenerators.of_batch(generator, len(images))
        with torch.no_grad():
            return self._attack(_Runs(self, Victim.of(model), images, labels, generators))

    def run(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        with torch.no_grad():
            adversarial = self._attack(_Runs(self, victim, images, labels, generators))
        return self._finished(self._tracker_for(victim, images, labels), adversarial, images)

    @abstractmethod
    def _attack(self, runs: "_Runs") -> Tensor:
        """Make this attack's runs, and return the adversarial images."""


class _Runs:
    """Builds the runs of each part on one set of images. Every part starts from the same seeds."""

    def __init__(
        self,
        attack: _InAnyNorm,
        victim: Victim,
        images: Tensor,
        labels: Tensor,
        generators: BatchGenerators,
    ) -> None:
        self._victim, self._images, self._labels = victim, images, labels
        self._norm, self._eps, self._generators = (
            NORMS[attack.norm],
            attack.eps,
            generators.spawned(),
        )
        self.clean = victim.logits(images)

    def on_all(self, part: str, steps: int, restarts: int) -> Tensor:
        """Run one part on all images, including those that are misclassified already."""
        runs = self.of(part, steps, restarts=restarts)
        if restarts == 1:
            return next(runs)(all_rows(self._images))
        return run_in_turn(self._victim, self._images, self._labels, runs)

    def on_the_correct(self, runs: Iterator[Run]) -> Tensor:
        """Make `runs` in turn on the correctly classified images, or on all for a random model."""
        is_correct = (self.clean.argmax(1) == self._labels) | (self._victim.draws > 1)
        return run_in_turn(self._victim, self._images, self._labels, runs, rows_where(is_correct))

    def of(self, part: str, effort: int, targets: int = 1, restarts: int = 1) -> Iterator[Run]:
        """Return the runs of one part: a run for each target class and restart.

        `effort` is the number of steps, or of queries for Square. Only a targeted part uses
        `targets`.
        """
        if part == "square":
            return iter([partial(self._square, effort)])
        generators, is_apgd = self._generators.copy(), part.startswith("apgd")

        def setup(target_classes: Tensor | None, rows: Tensor) -> dict[str, Tensor]:
            arguments = {} if target_classes is None else {"target_classes": target_classes[rows]}
            if is_apgd:
                ball = self._images[rows], self._norm, self._eps
                arguments["start"] = random_start(*ball, generators.of(rows))
            return arguments

        loss = cross_entropy if part == "apgd-ce" else logit_ratio
        method: Any = partial(apgd, loss=loss) if is_apgd else fab
        search = partial(method, norm=self._norm, eps=self._eps, steps=effort)
        targets_by_run = (
            rivals_of(self.clean, self._labels, targets).T if part.endswith("-t") else [None]
        )
        setups = [partial(setup, target_classes) for target_classes in targets_by_run] * restarts
        return sharing_passes(self._victim, self._images, self._labels, search, setups, not is_apgd)

    def _square(self, queries: int, rows: Tensor) -> Tensor:
        proposer = squares_for(self._norm, self._eps)

        def search_rows(victim: Victim, subset: Tensor | slice) -> Tensor:
            batch = self._images[rows[subset]], self._labels[rows[subset]]
            generators = self._generators.copy().of(rows[subset])
            return random_search(victim, *batch, proposer, queries, generators)

        return self._victim.confirmed(search_rows, self._images[rows], self._labels[rows], True)


@dataclass(frozen=True)
class ApgdCe(_InAnyNorm):
    """Runs APGD on the cross-entropy.

    The result is a misclassified iterate if there was one, and else the iterate of highest loss.
    """

    steps: int
    restarts: int | None = None
    draws: int | None = None

    part: ClassVar[str] = "apgd-ce"

    def _attack(self, runs: _Runs) -> Tensor:
        return runs.on_all(self.part, self.steps, self.restarts or 1)


class ApgdDlr(ApgdCe):
    """Runs APGD on the difference of logits ratio (DLR)."""

    part = "apgd-dlr"


@dataclass(frozen=True)
class ApgdT(ApgdCe):
    """Runs APGD on the targeted DLR loss, once towards each of the likeliest wrong classes."""

    targets: int = MOST_TARGETS

    def _attack(self, runs: _Runs) -> Tensor:
        targets, restarts = max(self.targets, 1), self.restarts or 1
        return runs.on_the_correct(runs.of("apgd-t", self.steps, targets, restarts))


@dataclass(frozen=True)
class Fab(_InAnyNorm):
    """Runs the Fast Adaptive Boundary attack (FAB).

    With `targets`, it makes one run towards each of that many likeliest wrong classes. That is far
    cheaper than the untargeted attack if the model has many classes.
    """

    steps: int
    targets: int | None = None

    def _attack(self, runs: _Runs) -> Tensor:
        part = "fab-t" if self.targets else "fab"
        return runs.on_the_correct(runs.of(part, self.steps, self.targets or 1))


@dataclass(frozen=True)
class Square(_InAnyNorm):
    """Runs the Square attack, a random search of up to `queries` forward passes per image."""

    queries: int

    needs_gradient = may_round = False

    def _attack(self, runs: _Runs) -> Tensor:
        return runs.on_the_correct(runs.of("square", self.queries))


@dataclass(frozen=True)
class AutoAttack(_InAnyNorm):
    """Runs the parts of AutoAttack in turn, each on the images that withstood the earlier parts.

    An image that withstands the whole ensemble gets APGD-CE's iterate of highest loss.
    """

    steps: int
    queries: int
    version: str = "standard"
    draws: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.version == "rand":
            object.__setattr__(self, "draws", self.draws or DRAWS)
        elif self.draws:
            raise RobustlensError("Only AutoAttack's version=rand takes `draws`. Give both.")

    def parts(self, classes: int) -> tuple[str, ...]:
        """Return the names of the attacks that this version runs on a model with so many classes.

        The DLR loss needs three classes, and four if it is targeted.
        """
        if self.version == "rand":
            return ("apgd-ce", "apgd-dlr")[: classes - 1]
        second = {2: (), 3: ("apgd-dlr",)}.get(classes, ("apgd-t",))
        return "apgd-ce", *second, "fab-t", "square"

    def _attack(self, runs: _Runs) -> Tensor:
        parts = self.parts(classes := runs.clean.shape[1])
        if parts != self.parts(4):
            message = f"With {classes} classes, AutoAttack runs {', '.join(parts)}."
            warnings.warn(message, stacklevel=3)
        counts = {"apgd-t": {"targets": MOST_TARGETS}, "fab-t": {"targets": MOST_TARGETS}}
        if (self.norm, self.version) == ("l1", "standard"):
            counts |= {"apgd-ce": {"restarts": L1_RESTARTS}, "apgd-t": {"targets": L1_TARGETS}}
        runs_by_part = (
            runs.of(part, self.queries if part == "square" else self.steps, **counts.get(part, {}))
            for part in parts
        )
        return runs.on_the_correct(run for part in runs_by_part for run in part)

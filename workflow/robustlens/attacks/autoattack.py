"""AutoAttack (Croce and Hein 2020 and 2021), and each of its parts by name."""

import warnings
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Generator, Tensor, nn

from robustlens.attacks import CUSTOMARY_BUDGETS, MOST_TARGETS
from robustlens.attacks.apgd import apgd
from robustlens.attacks.base import Attack
from robustlens.attacks.fab import fab
from robustlens.attacks.losses import cross_entropy, logit_ratio, rivals_of
from robustlens.attacks.norm_balls import check_linf_budget
from robustlens.attacks.norms import NORMS
from robustlens.attacks.square import square
from robustlens.attacks.victim import Run, Victim, in_turn
from robustlens.errors import RobustlensError

DRAWS = 20  # of a random model, for each gradient
L1_RESTARTS = L1_TARGETS = 5


@dataclass(frozen=True)
class _InAnyNorm(Attack):
    """An `eps` of None is the norm's customary budget."""

    eps: float
    norm: str = field(default="linf", kw_only=True)

    reads_only_logits = may_round = confirms_its_parts = True

    def __post_init__(self) -> None:
        eps: Any = self.eps
        object.__setattr__(self, "eps", CUSTOMARY_BUDGETS[self.norm] if eps is None else eps)
        if self.norm == "linf":
            check_linf_budget(self.eps)
        if getattr(self, "steps", 1) < 1:
            raise RobustlensError("APGD and FAB need at least one step.")

    @property
    def budget_norm(self) -> float:  # type: ignore[override]
        return NORMS[self.norm].order

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
        with torch.no_grad():
            return self._attack(_Runs(self, Victim.of(model), images, labels, seed))

    @abstractmethod
    def _attack(self, runs: "_Runs") -> Tensor: ...


class _Runs:
    """The runs of each part, on one batch. Every part starts from the same seed."""

    def __init__(
        self, attack: _InAnyNorm, victim: Victim, images: Tensor, labels: Tensor, seed: int
    ) -> None:
        self._victim, self._images, self._labels, self._seed = victim, images, labels, seed
        self._ball = NORMS[attack.norm], attack.eps
        self.clean = victim.logits(images)

    def on_all(self, run: Run) -> Tensor:
        return run(torch.arange(len(self._images), device=self._images.device))

    def on_the_correct(self, runs: Iterator[Run]) -> Tensor:
        is_correct = (self.clean.argmax(1) == self._labels) | (self._victim.draws > 1)
        return in_turn(self._victim, self._images, self._labels, runs, torch.where(is_correct)[0])

    def of(self, part: str, effort: int, count: int = 1) -> Iterator[Run]:
        """`effort` is in steps or queries. `count` is of targets, or else of restarts."""
        generator = Generator().manual_seed(self._seed)
        search = {
            "apgd-ce": partial(apgd, generator=generator, loss=cross_entropy),
            "apgd-dlr": partial(apgd, generator=generator, loss=logit_ratio),
            "square": partial(square, generator=generator),
        }
        search |= {"apgd-t": search["apgd-dlr"], "fab": partial(fab), "fab-t": partial(fab)}

        def run(aims: Tensor | None, rows: Tensor) -> Tensor:
            def against(victim: Victim, some: Tensor) -> Tensor:
                aimed = {} if aims is None else {"aims": aims[rows[some]]}
                batch = self._images[rows[some]], self._labels[rows[some]]
                return search[part](victim, *batch, *self._ball, effort, **aimed)

            at_boundary = not part.startswith("apgd")
            return self._victim.confirmed(
                against, self._images[rows], self._labels[rows], at_boundary
            )

        is_targeted = part.endswith("-t")
        each = rivals_of(self.clean, self._labels, count).T if is_targeted else [None] * count
        return (partial(run, aims) for aims in each)


@dataclass(frozen=True)
class ApgdCe(_InAnyNorm):
    """Returns a misclassified iterate if there was one, and else the one of highest loss."""

    steps: int
    restarts: int | None = None
    draws: int | None = None

    part: ClassVar[str] = "apgd-ce"

    def _attack(self, runs: _Runs) -> Tensor:
        return runs.on_all(next(runs.of(self.part, self.steps)))


class ApgdDlr(ApgdCe):
    part = "apgd-dlr"


@dataclass(frozen=True)
class ApgdT(ApgdCe):
    """One run towards each of the likeliest wrong classes."""

    targets: int = MOST_TARGETS

    def _attack(self, runs: _Runs) -> Tensor:
        return runs.on_the_correct(runs.of("apgd-t", self.steps, max(self.targets, 1)))


@dataclass(frozen=True)
class Fab(_InAnyNorm):
    """With `targets`, one run towards each of so many classes: far cheaper, if there are many."""

    steps: int
    targets: int | None = None

    def _attack(self, runs: _Runs) -> Tensor:
        part = "fab-t" if self.targets else "fab"
        return runs.on_the_correct(runs.of(part, self.steps, self.targets or 1))


@dataclass(frozen=True)
class Square(_InAnyNorm):
    queries: int

    needs_gradient = may_round = False

    def _attack(self, runs: _Runs) -> Tensor:
        return runs.on_the_correct(runs.of("square", self.queries))


@dataclass(frozen=True)
class AutoAttack(_InAnyNorm):
    """An image that withstands the ensemble gets APGD-CE's iterate of highest loss."""

    steps: int
    queries: int
    version: str = "standard"
    draws: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.version == "rand":
            object.__setattr__(self, "draws", self.draws or DRAWS)
        elif self.draws:
            raise RobustlensError("Only AutoAttack's version=rand takes `draws`. Give that too.")

    def parts(self, classes: int) -> tuple[str, ...]:
        """The DLR loss needs three classes, and four if it is targeted."""
        if self.version == "rand":
            return ("apgd-ce", "apgd-dlr")[: classes - 1]
        second = {2: (), 3: ("apgd-dlr",)}.get(classes, ("apgd-t",))
        return "apgd-ce", *second, "fab-t", "square"

    def _attack(self, runs: _Runs) -> Tensor:
        parts = self.parts(classes := runs.clean.shape[1])
        if parts != self.parts(4):
            message = f"With {classes} classes, AutoAttack runs {', '.join(parts)}."
            warnings.warn(message, stacklevel=3)
        counts = {"apgd-t": MOST_TARGETS, "fab-t": MOST_TARGETS}
        if (self.norm, self.version) == ("l1", "standard"):
            counts |= {"apgd-ce": L1_RESTARTS, "apgd-t": L1_TARGETS}
        each = (
            runs.of(part, self.queries if part == "square" else self.steps, counts.get(part, 1))
            for part in parts
        )
        return runs.on_the_correct(run for part in each for run in part)

"""Implements projected gradient descent (PGD) on the pixels (Madry et al. 2018), FGSM and BIM."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

import torch
from torch import Generator, Tensor, nn

from robustlens.attacks.base import Attack, IterativeAttack, Search
from robustlens.attacks.search.geometry import direction, shrink_to
from robustlens.attacks.search.losses import rivals_of
from robustlens.attacks.search.randomness import BatchGenerators, Randomness, uniform
from robustlens.attacks.search.runs import all_rows, run_in_turn, sharing_passes
from robustlens.attacks.search.victim import Victim
from robustlens.attacks.threats.norms import NORMS
from robustlens.errors import RobustlensError


def check_linf_budget(eps: float) -> None:
    """Refuse an l-inf budget above 1, which was probably meant in grey levels."""
    if eps > 1:
        raise RobustlensError(
            f"An l-inf budget is on the [0, 1] scale, so eps={eps:g} allows any image. "
            f"Did you mean {eps:g}/255?"
        )


@dataclass(frozen=True)
class _OnPixels(Attack):
    """Holds what the gradient attacks on pixels share: restarts, targeted runs and random models.

    The attack makes `restarts` runs towards each of the `targets` likeliest wrong classes. For a
    random model, each gradient is a mean over `draws` passes.
    """

    restarts: int | None = field(default=None, kw_only=True)
    targets: int | None = field(default=None, kw_only=True)
    draws: int | None = field(default=None, kw_only=True)
    objective: str | None = field(default=None, kw_only=True)  # "labels" (None) or "features"
    target: int | None = field(default=None, kw_only=True)  # the class to be reached

    usual_targets: ClassVar[int] = 0  # the number of targeted runs if `targets` is None

    climbs_cross_entropy = reads_only_logits = may_round = True

    def __post_init__(self) -> None:
        if not self.needs_labels and (self.restarts or self.targets):
            raise RobustlensError("objective=features has no classes, so no restarts or targets.")
        if self.target is not None and (self.targets or not self.needs_labels):
            raise RobustlensError("An attack towards a `target` takes no `targets` or `objective`.")

    @property
    def class_to_reach(self) -> int | None:
        return self.target

    @property
    @abstractmethod
    def iterative_attack(self) -> "PixelAttack":
        """The iterative attack that each run performs."""

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        return self.iterative_attack.ascend_cross_entropy(
            model, labels, self.iterative_attack.search(images, generator)
        )

    def run(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        iterative_attack, targets = self.iterative_attack, list[Tensor | None]([None])
        count = self.usual_targets if self.targets is None else self.targets
        if count and self.needs_labels:
            targets = [*rivals_of(victim.logits(images), labels, count).T]

        def setup(classes: Tensor | None, rows: Tensor) -> dict[str, Tensor]:
            start = iterative_attack.search(images[rows], generators.of(rows)).start
            return {"start": start} | ({} if classes is None else {"target_classes": classes[rows]})

        def search(
            victim: Victim, images: Tensor, labels: Tensor, start: Tensor, **targeting: Tensor
        ) -> Tensor:
            tracker = self._tracker_for(victim, images, labels, **targeting)
            adversarial = iterative_attack.ascend_cross_entropy(
                tracker, labels, replace(iterative_attack.search_from(start, images), start=start)
            )
            return self._finished(tracker, adversarial, images)

        setups = [partial(setup, classes) for classes in targets] * (self.restarts or 1)
        runs = sharing_passes(victim, images, labels, search, setups)
        return (
            run_in_turn(victim, images, labels, runs)
            if setups[1:]
            else next(runs)(all_rows(images))
        )


@dataclass(frozen=True)
class PixelAttack(_OnPixels, IterativeAttack):
    """A `PixelAttack` is an iterative attack whose latent is the image itself.

    Its only random draw is the starting point.
    """

    @property
    def iterative_attack(self) -> "PixelAttack":
        return self

    @abstractmethod
    def search(self, images: Tensor, generator: Randomness) -> Search:
        """Return the `Search` for these images, with any random start drawn from `generator`."""

    @abstractmethod
    def search_from(self, start: Tensor, images: Tensor) -> Search:
        """Return the `Search` for these images that begins at `start`."""


@dataclass(frozen=True)
class LinfBounded(_OnPixels):
    """Holds the budget of an l-inf attack: no value moves by more than eps, on the [0, 1] scale."""

    eps: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_linf_budget(self.eps)


@dataclass(frozen=True)
class Linf(LinfBounded, PixelAttack):
    """Runs l-inf PGD from a uniformly random start.

    The default step is eps / 4, or longer if there are too few steps to reach the budget that way.
    """

    step_size: float | None

    def search(self, images: Tensor, generator: Randomness) -> Search:
        offset = uniform(images.shape, images, generator, -self.eps, self.eps)
        return self.search_from(images + offset, images)

    def search_from(self, start: Tensor, images: Tensor) -> Search:
        size = self._default_step if self.step_size is None else self.step_size
        low, high = (images - self.eps).clamp_min(0), (images + self.eps).clamp_max(1)
        return Search(
            start=torch.clamp(start, low, high),
            render=lambda pixels: pixels,
            step=lambda pixels, gradient: torch.clamp(pixels + size * gradient.sign(), low, high),
        )

    @property
    def _default_step(self) -> float:
        return self.eps * max(0.25, 1.25 / max(self.steps, 1))


@dataclass(frozen=True)
class L2(PixelAttack):
    """Runs l2 PGD from a random start, so the Euclidean norm of the change is at most eps.

    The default step is eps / 10, or longer if the steps would add up to less than 2 eps.
    """

    step_size: float | None

    budget_norm = 2

    def search(self, images: Tensor, generator: Randomness) -> Search:
        return self._search_at(uniform(images.shape, images, generator, -1, 1), images)

    def search_from(self, start: Tensor, images: Tensor) -> Search:
        return self._search_at(start - images, images)

    def _search_at(self, first_offset: Tensor, images: Tensor) -> Search:
        default = self.eps * max(0.1, 2 / max(self.steps, 1))
        size = default if self.step_size is None else self.step_size

        def within_budget(offset: Tensor) -> Tensor:
            return (images + shrink_to(offset, self.eps)).clamp(0, 1)

        return Search(
            start=within_budget(first_offset),
            render=lambda pixels: pixels,
            step=lambda pixels, gradient: within_budget(
                pixels + size * direction(gradient) - images
            ),
        )


@dataclass(frozen=True)
class L1(PixelAttack):
    """Runs l1 PGD from a random start, so the absolute changes add up to at most eps.

    The default step has an l1 length of eps too.
    """

    step_size: float | None

    budget_norm = 1

    def search(self, images: Tensor, generator: Randomness) -> Search:
        # Start with a tenth of the budget, because budget spent on random pixels would take many
        # steps to move to better pixels.
        return self.search_from(NORMS["l1"].random_point(images, self.eps / 10, generator), images)

    def search_from(self, start: Tensor, images: Tensor) -> Search:
        norm, size = NORMS["l1"], self.eps if self.step_size is None else self.step_size

        def step(pixels: Tensor, gradient: Tensor) -> Tensor:
            return norm.project(pixels + size * norm.ascent(gradient, pixels), images, self.eps)

        return Search(start, lambda pixels: pixels, step)


@dataclass(frozen=True)
class _FromCleanImage(Linf):
    """Runs l-inf PGD without a random start, for FGSM and BIM."""

    def search(self, images: Tensor, generator: Randomness) -> Search:
        return self.search_from(images, images)


@dataclass(frozen=True)
class Fgsm(LinfBounded):
    """Takes one sign step of size eps from the clean image (Goodfellow et al. 2015)."""

    @property
    def iterative_attack(self) -> PixelAttack:
        return _FromCleanImage(self.eps, steps=1, step_size=self.eps)


@dataclass(frozen=True)
class Pgd(Linf):
    """Runs l-inf PGD with the default step of Kim et al. 2021: all steps add up to 2.3 eps."""

    @property
    def _default_step(self) -> float:
        return 2.3 * self.eps / max(self.steps, 1)


@dataclass(frozen=True)
class Bim(LinfBounded):
    """Takes sign steps from the clean image, by default as many as Kurakin et al. 2017 take."""

    steps: int | None
    step_size: float | None

    @property
    def iterative_attack(self) -> PixelAttack:
        levels = 255 * self.eps
        steps = max(int(min(levels + 4, 1.25 * levels)), 1) if self.steps is None else self.steps
        size = max(1 / 255, self.eps / max(steps, 1)) if self.step_size is None else self.step_size
        return _FromCleanImage(self.eps, steps, size)

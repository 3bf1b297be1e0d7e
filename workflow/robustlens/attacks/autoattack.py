"""APGD, FAB and their ensemble with Square (Croce and Hein 2020), through pyautoattack.

Its driver is not used: it fails on few classes, overwrites the global seed, and returns the clean
image where an attack fails, which would pass clean activations off as adversarial ones.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

import torch
from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted
from pyautoattack.fab_pt import FABAttack_PT
from pyautoattack.square import SquareAttack
from torch import Generator, Tensor, nn

from robustlens.attacks.norm_balls import LinfBounded
from robustlens.errors import RobustlensError
from robustlens.runtime.classifier import Task
from robustlens.runtime.devices import as_input

STANDARD_PARTS = ("apgd-ce", "apgd-t", "fab-t", "square")
MOST_TARGETS = 9


class _InFloat32(nn.Module):
    """pyautoattack takes no float64."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return cast(Tensor, self.network(images.double())).float()


@dataclass(frozen=True)
class _Wrapped(LinfBounded):
    steps: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps < 1:
            raise RobustlensError("APGD and FAB need at least one step.")

    def _network_to_search(self, model: nn.Module) -> nn.Module:
        """FAB ends so near the boundary that a copy's rounding could undo its success."""
        return (
            _InFloat32(model) if as_input(model, torch.zeros(1)).dtype == torch.float64 else model
        )

    def _search(self, model: nn.Module, task: Task, generator: Generator) -> Tensor:
        found = super()._search(model, replace(task, images=task.images.float()), generator)
        return found.to(task.images)

    @contextmanager
    def _options(self, images: Tensor, generator: Generator) -> Iterator[dict[str, Any]]:
        """The arguments that all parts share. Inside, the global generators are ours to seed."""
        seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
        with torch.random.fork_rng(range(torch.cuda.device_count())), torch.no_grad():
            torch.manual_seed(seed)
            yield {"norm": "Linf", "eps": self.eps, "seed": seed, "device": images.device}

    def _apgd(self, model: nn.Module, images: Tensor, labels: Tensor, **options: Any) -> Tensor:
        apgd = APGDAttack(model, self.steps, loss="ce", **options)
        apgd.init_hyperparam(images)
        highest_loss, withstood, _, misclassified = apgd.attack_single_run(images, labels)
        return torch.where(withstood.bool().view(-1, 1, 1, 1), highest_loss, misclassified).detach()


class ApgdCe(_Wrapped):
    """Returns a misclassified iterate if there was one, and else the one of highest loss."""

    climbs_cross_entropy = True

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        with self._options(images, generator) as options:
            return self._apgd(model, images, labels, **options)


class Fab(_Wrapped):
    """The closest misclassified point found. One beyond the budget is drawn in to its edge."""

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        with self._options(images, generator) as options:
            fab = FABAttack_PT(model, n_iter=self.steps, **options)
            offset: Tensor = fab.attack_single_run(images.contiguous(), labels) - images
        distance = offset.abs().amax((1, 2, 3), keepdim=True)
        shrink = torch.where(distance > self.eps, self.eps / distance, 1)
        return (images + shrink * offset).clamp(0, 1)


@dataclass(frozen=True)
class AutoAttack(_Wrapped):
    """The standard ensemble. An image that withstands it gets APGD-CE's highest-loss iterate."""

    queries: int

    def parts(self, classes: int) -> tuple[str, ...]:
        """The attacks that run. The DLR loss needs three classes, and four if it is targeted."""
        second = {2: (), 3: ("apgd-dlr",)}.get(classes, ("apgd-t",))
        return "apgd-ce", *second, "fab-t", "square"

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        with torch.no_grad():
            classes, images = model(images[:1].clone()).shape[1], images.contiguous()
        if (parts := self.parts(classes)) != STANDARD_PARTS:
            message = f"With {classes} classes, AutoAttack runs {', '.join(parts)}."
            warnings.warn(message, stacklevel=3)
        result = images.clone()
        with self._options(images, generator) as options:
            standing = model(images).argmax(1) == labels
            for part in parts:
                (rows,) = torch.where(standing)
                if not len(rows):
                    break
                if part == "apgd-ce":
                    found = result[rows] = self._apgd(model, images[rows], labels[rows], **options)
                else:
                    attack = self._part(part, model, min(classes - 1, MOST_TARGETS), options)
                    found = attack.perturb(images[rows], labels[rows])
                fooled = model(found).argmax(1) != labels[rows]
                result[rows[fooled]], standing[rows[fooled]] = found[fooled], False
        return result

    def _part(self, name: str, model: nn.Module, targets: int, options: dict[str, Any]) -> Any:
        if name == "square":
            return SquareAttack(model, n_queries=self.queries, resc_schedule=False, **options)
        options = options | {"n_iter": self.steps}
        if name == "fab-t":
            return FABAttack_PT(model, targeted=True, n_target_classes=targets, **options)
        if name == "apgd-t":
            return APGDAttack_targeted(model, n_target_classes=targets, **options)
        return APGDAttack(model, loss="dlr", **options)

"""What all attacks share: checked input and output, and one loop of gradient ascent on a latent."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from robustlens.attacks.masking import check_gradient, check_has_gradient
from robustlens.attacks.watching import Watched
from robustlens.errors import RobustlensError
from robustlens.models.streamlining import is_plain, streamlined
from robustlens.runtime.checks import RANGE_TOLERANCE, check_not_random
from robustlens.runtime.classifier import Task, classifying
from robustlens.runtime.modes import constant_weights

Loss = Callable[[Tensor], Tensor]  # images to the scalar that the attack raises


@dataclass(frozen=True)
class Attack(ABC):
    """Calling one makes its result sound. Training runs the bare `perturb`."""

    name: str = field(default="", kw_only=True, compare=False)  # as it is declared

    # The norm of the change in pixels that `eps` bounds, or None if eps measures something else.
    budget_norm: ClassVar[float | None] = math.inf
    # Whether it raises the cross-entropy, and always passes its whole batch to the model.
    climbs_cross_entropy: ClassVar[bool] = False
    # Whether any form of the image that is misclassified counts, and not only the last.
    takes_worst_case: ClassVar[bool] = True

    def __call__(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator | None = None
    ) -> Tensor:
        """Adversarial images against the model in evaluation mode, on the device of `images`.

        Pass a seeded generator for a repeatable result. The global one is never touched.
        """
        if generator is None:
            generator = Generator()
            generator.seed()
        images = torch.as_tensor(images)
        with classifying(model, images, labels) as task, constant_weights(model):
            if is_foreign := not is_plain(model):
                check_not_random(model, task.images)
                check_has_gradient(model, task.images)
            found = self._search(model, task, generator)
            for _ in range(1, int(getattr(self, "restarts", None) or 1)):
                self._restart(model, task, generator, found)
            if is_foreign:
                check_gradient(model, task.images, found, task.labels)
        precision = torch.promote_types(images.dtype, torch.float32)
        found = found.to(images.device, precision)
        return found if found.shape == images.shape else found.expand_as(images).contiguous()

    @property
    def settings(self) -> dict[str, Any]:
        return {key: one for key, one in vars(self).items() if key != "name" and one is not None}

    def parts(self, classes: int) -> tuple[str, ...]:
        """The attacks that an ensemble runs. It is empty for a single attack."""
        return ()

    @abstractmethod
    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        """The attack itself, unchecked and with the model in whichever mode it is."""

    def _network_to_search(self, model: nn.Module) -> nn.Module:
        return streamlined(model, fold=True)

    def _search(self, model: nn.Module, task: Task, generator: Generator) -> Tensor:
        network = self._network_to_search(model)
        watched = Watched(network, task.images, task.labels)
        attacked = watched if self.climbs_cross_entropy else network
        found = self.perturb(attacked, task.images.clone(), task.labels, generator)
        self._check_result(found, task.images)
        found = found.detach().to(task.images)
        if not self.takes_worst_case:
            return found

        @torch.no_grad()
        def is_wrong(images: Tensor, among: Tensor) -> Tensor:
            wrong = torch.zeros_like(among)
            if among.any():
                wrong[among] = network(images[among]).argmax(1) != task.labels[among]
            return wrong

        # The last iterate stays wherever it is misclassified, or nothing else was.
        fooled = watched.fooled | is_wrong(task.images, ~watched.fooled)
        lost = fooled & ~is_wrong(found, fooled)
        return torch.where(lost.view(-1, 1, 1, 1), watched.fooling, found)

    def _restart(self, model: nn.Module, task: Task, generator: Generator, found: Tensor) -> None:
        """Search again from a new random start, wherever `found` does not fool the model."""
        with torch.no_grad():
            left = model(found.clone()).argmax(1) == task.labels
        if left.any():
            rest = replace(task, images=task.images[left], labels=task.labels[left])
            found[left] = self._search(model, rest, generator)

    def _check_result(self, found: Tensor, images: Tensor) -> None:
        name, eps = self.name or type(self).__name__, getattr(self, "eps", None)
        if not (isinstance(found, Tensor) and found.shape == images.shape):
            raise RobustlensError(f"{name} must return images of the shape that it was given.")
        if not found.isfinite().all():
            raise RobustlensError(
                f"{name} gave images that are not finite. Check that the model's gradient is."
            )
        if isinstance(eps, Real) and self.budget_norm:
            change = (found.detach() - images).flatten(1)
            distance = float(torch.linalg.vector_norm(change, self.budget_norm, 1).max())
            if distance > 1.0001 * float(eps) + RANGE_TOLERANCE / 10:
                raise RobustlensError(
                    f"{name} left its budget: it moved an image by {distance:.4g}, and eps is "
                    f"{eps:.4g}. Project its result or, if eps is no l-inf distance, set its "
                    "class's `budget_norm` to 2, 1 or None."
                )
        if found.min() < -RANGE_TOLERANCE or found.max() > 1 + RANGE_TOLERANCE:
            raise RobustlensError(f"{name} gave pixels outside [0, 1]. Clamp its result.")


@dataclass(frozen=True)
class Search:
    """One batch's threat model: where the latent starts, how it looks, and how it moves."""

    start: Tensor
    render: Callable[[Tensor], Tensor]
    step: Callable[[Tensor, Tensor], Tensor]  # latent and gradient to the next, allowed latent


@dataclass(frozen=True)
class IterativeAttack(Attack):
    """Nothing here waits for the device, so that training can record it in a CUDA graph."""

    eps: float
    steps: int

    climbs_cross_entropy = True

    @abstractmethod
    def search(self, images: Tensor, generator: Generator) -> Search: ...

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        def loss(candidates: Tensor) -> Tensor:
            # Summed, so that an image's gradient does not shrink with the size of its batch.
            return F.cross_entropy(model(candidates), labels, reduction="sum")

        return ascend(self.search(images, generator), loss, self.steps)


def ascend(search: Search, loss: Loss, steps: int) -> Tensor:
    """The last iterate's image, not rounded to 8 bits."""
    latent = search.start
    for _ in range(steps):
        with torch.enable_grad():
            variable = latent.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(loss(search.render(variable)), variable)
        latent = search.step(latent, gradient)
    return search.render(latent)

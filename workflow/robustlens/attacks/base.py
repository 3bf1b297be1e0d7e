"""What all attacks share: checked input and output, and one loop of gradient ascent on a latent."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from robustlens.attacks.losses import rivals_of
from robustlens.attacks.masking import check_gradient, check_has_gradient
from robustlens.attacks.victim import Victim, in_turn
from robustlens.attacks.watching import Displaced, Watched
from robustlens.errors import RobustlensError, UnmeasurableError
from robustlens.models.fast_forms import Form, fastest_form
from robustlens.models.heads import Embedding
from robustlens.models.streamlining import is_plain, streamlined
from robustlens.runtime.checks import RANGE_TOLERANCE, check_answers_alone, is_random
from robustlens.runtime.classifier import classifying
from robustlens.runtime.modes import constant_weights, seed_global_state

Loss = Callable[[Tensor], Tensor]  # images to the scalar that the attack raises
FEWEST_ROUNDED = 10  # steps
RANDOM = (
    "The model is random even in evaluation mode, so it would seem robust under this attack. "
    "Average over `draws`, use autoattack's version=rand, audit it, or turn off its noise."
)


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
    # Whether it leaves the model's layers alone, so that any equivalent form will do.
    reads_only_logits: ClassVar[bool] = False
    may_round: ClassVar[bool] = False  # whether that form may compute in bfloat16
    needs_gradient: ClassVar[bool] = True
    confirms_its_parts: ClassVar[bool] = False  # whether it calls `Victim.confirmed` itself

    def __call__(
        self,
        model: nn.Module,
        images: Tensor,
        labels: Tensor | None = None,
        generator: Generator | None = None,
        *,
        until_fooled: bool = False,
    ) -> Tensor:
        """Adversarial images against the model in evaluation mode, on the device of `images`.

        Pass a seeded generator for a repeatable result. The global one is never touched.
        `until_fooled` leaves each image once it is misclassified. The same images are then fooled
        sooner, but they are no longer the attack's last iterates.
        """
        if generator is None:
            generator = Generator()
            generator.seed()
        images = torch.as_tensor(images)
        if not self.needs_labels:  # Each value of the embedding takes the place of a logit.
            model, labels, until_fooled = Embedding(model), torch.zeros(len(images)), False
        elif labels is None:
            raise RobustlensError("This attack needs labels. Pass them, or use objective=features.")
        with classifying(model, images, labels) as task, constant_weights(model):
            is_foreign = not is_plain(model)
            draws = self._draws(model, task.images, generator) if is_foreign else 1
            if is_foreign:
                check_answers_alone(model, task.images)
            if examines := is_foreign and self.needs_gradient:
                check_has_gradient(model, task.images)
            form = self._form(model, task.images) if draws == 1 else Form(model)
            form = form if self.needs_labels else Form(form.network)
            # Where only the last iterate counts, an earlier success is no reason to stop.
            leaves = until_fooled and (self.takes_worst_case or not self.climbs_cross_entropy)
            victim = Victim(model, form, draws, leaves)
            found = self.run(victim, task.images, task.labels, generator)
            if examines and self.needs_labels:
                check_gradient(model, task.images, found, task.labels, is_random=draws > 1)
        precision = torch.promote_types(images.dtype, torch.float32)
        found = found.to(images.device, precision)
        return found if found.shape == images.shape else found.expand_as(images).contiguous()

    def run(self, victim: Victim, images: Tensor, labels: Tensor, generator: Generator) -> Tensor:
        """All restarts and targets, inside `classifying`. No model is refused here."""
        aims: list[Tensor | None] = [None]
        if self.climbs_cross_entropy and (targets := getattr(self, "targets", None)):
            aims = [*rivals_of(victim.logits(images), labels, targets).T]
        aims *= int(getattr(self, "restarts", None) or 1)

        def search(aim: Tensor | None, rows: Tensor | slice = slice(None)) -> Tensor:
            batch, answers, aimed = images[rows], labels[rows], None if aim is None else aim[rows]

            def against(target: Victim, some: Tensor) -> Tensor:
                part = None if aimed is None else aimed[some]
                return self._search(target, batch[some], answers[some], generator, part)

            if self.confirms_its_parts:
                return self._search(victim, batch, answers, generator, aimed)
            return victim.confirmed(against, batch, answers)

        runs = [partial(search, aim) for aim in aims]
        return in_turn(victim, images, labels, runs) if runs[1:] else runs[0]()

    @property
    def needs_labels(self) -> bool:
        return getattr(self, "objective", None) != "features"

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

    def _draws(self, model: nn.Module, images: Tensor, generator: Generator) -> int:
        """Over which a random model is averaged. Its own draws then follow from `generator`."""
        if not is_random(model, images):
            return 1
        if (draws := int(getattr(self, "draws", None) or 1)) < 2:
            raise UnmeasurableError(RANDOM)
        seed_global_state(generator, images.device)
        return draws

    def _form(self, model: nn.Module, images: Tensor) -> Form:
        if self.reads_only_logits:
            # Confirming a rounded search takes a pass in float32, which a few steps do not repay.
            is_long = (
                getattr(self, "steps", 1) is None or getattr(self, "steps", 1) >= FEWEST_ROUNDED
            )
            return fastest_form(model, images, self.may_round and is_long and self.needs_labels)
        return Form(streamlined(model))

    def _search(
        self,
        victim: Victim,
        images: Tensor,
        labels: Tensor,
        generator: Generator,
        aims: Tensor | None,
    ) -> Tensor:
        watched = (
            Watched(victim, images, labels, aims)
            if self.needs_labels
            else Displaced(victim, images)
        )
        attacked = victim if self.reads_only_logits else victim.form.network
        attacked = watched if self.climbs_cross_entropy else attacked
        found = self.perturb(attacked, images.clone(), labels, generator)
        self._check_result(found, images)
        found = found.detach().to(images)
        return watched.worst_case(found, images) if self.takes_worst_case else found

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
            rounding = 1e-7 * change.shape[1] ** (1 / self.budget_norm)  # of every pixel
            if distance > 1.0001 * float(eps) + max(rounding, RANGE_TOLERANCE / 10):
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

    climbs_cross_entropy = reads_only_logits = may_round = True

    @abstractmethod
    def search(self, images: Tensor, generator: Generator) -> Search: ...

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        def loss(candidates: Tensor) -> Tensor:
            if isinstance(model, Watched):
                # This has the gradient of the loss, which is found in whichever way is fastest.
                return (candidates * model.slopes(candidates.detach())[1]).sum()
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

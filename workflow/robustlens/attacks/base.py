"""What all attacks share: checked input and output, and one loop of gradient ascent on a latent."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from robustlens.attacks.masking.detection import check_gradient, check_has_gradient
from robustlens.attacks.search.randomness import BatchGenerators
from robustlens.attacks.search.successes import Displaced, Watched
from robustlens.attacks.search.targeted import towards
from robustlens.attacks.search.victim import Victim
from robustlens.errors import RobustlensError, UnmeasurableError
from robustlens.models.fast_copies.choosing import FastCopies, FastCopy
from robustlens.models.fast_copies.streamlining import is_plain, streamlined
from robustlens.runtime.modes import private_random_state, seed_global_state
from robustlens.runtime.reading.checks import RANGE_TOLERANCE, check_answers_alone, is_random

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
        forms, generators = FastCopies(model), BatchGenerators.of_batch(generator, len(images))
        if not self.needs_labels:
            found = self.on_embedding(forms, images, generators)
        elif labels is None:
            raise RobustlensError("This attack needs labels. Pass them, or use objective=features.")
        else:
            with forms.classifying(images, labels) as task:
                found = self.checked(forms, task.images, task.labels, generators, until_fooled)
        precision = torch.promote_types(images.dtype, torch.float32)
        found = found.to(images.device, precision)
        return found if found.shape == images.shape else found.expand_as(images).contiguous()

    def on_embedding(
        self, forms: FastCopies, images: Tensor, generators: BatchGenerators
    ) -> Tensor:
        """Move the images' embeddings, which takes no labels."""
        with forms.of_embedding.classifying(images, torch.zeros(len(images))) as task:
            found = self.checked(forms.of_embedding, task.images, task.labels, generators)
        return found.expand_as(images)

    def checked(
        self,
        forms: FastCopies,
        images: Tensor,
        labels: Tensor,
        generators: BatchGenerators,
        until_fooled: bool = False,
    ) -> Tensor:
        """Attack one or more batches, and refuse a model that would only seem robust.

        Call this within `forms.classifying()`.
        """
        model = forms.model
        with private_random_state(images.device):
            is_foreign = not is_plain(model)
            draws = self._draws(model, images, generators.generators[0]) if is_foreign else 1
            if is_foreign:
                check_answers_alone(model, images)
            if examines := is_foreign and self.needs_gradient:
                check_has_gradient(model, images)
            form = self._form(forms, images) if draws == 1 else forms.of(model)
            form = form if self.needs_labels else forms.of(form.network)
            # Where only the last iterate counts, an earlier success is no reason to stop.
            leaves = until_fooled and (self.takes_worst_case or not self.climbs_cross_entropy)
            victim = Victim(model, form, draws, leaves)
            if (target := self.class_to_reach) is None:
                found = self.run(victim, images, labels, generators)
            else:
                found = self.run(towards(victim, target), images, 0 * labels, generators)
            if examines and self.needs_labels:
                logits = victim.exact_logits(found)
                for rows, _ in generators.by_batch():
                    batch = images[rows], found[rows], labels[rows], logits[rows]
                    check_gradient(model, *batch, is_random=draws > 1)
        return found

    def run(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        """Attack batch after batch, inside `classifying`. No model is refused here.

        An attack that can keep each image's draws apart replaces this, to let batches share passes.
        """
        return torch.cat(
            [
                self._confirmed(victim, images[rows], labels[rows], own.generators[0])
                for rows, own in generators.by_batch()
            ]
        )

    @property
    def needs_labels(self) -> bool:
        return getattr(self, "objective", None) != "features"

    @property
    def class_to_reach(self) -> int | None:
        """The class that a success must reach, if any misclassification will not do."""
        return None

    @property
    def label(self) -> str:
        """Its declared name, or that of a user's function or class without its module."""
        return self.name.rpartition(":")[2].rpartition(".")[2] or type(self).__name__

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

    def _form(self, forms: FastCopies, images: Tensor) -> FastCopy:
        if self.reads_only_logits:
            # Confirming a rounded search takes a pass in float32, which a few steps do not repay.
            is_long = (
                getattr(self, "steps", 1) is None or getattr(self, "steps", 1) >= FEWEST_ROUNDED
            )
            return forms.fastest(images, self.may_round and is_long and self.needs_labels)
        return forms.of(streamlined(forms.model))

    def _confirmed(
        self, victim: Victim, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        def against(searched: Victim, rows: Tensor | slice) -> Tensor:
            watched = self._watched(searched, images[rows], labels[rows])
            attacked = searched if self.reads_only_logits else searched.form.network
            attacked = watched if self.climbs_cross_entropy else attacked
            found = self.perturb(attacked, images[rows].clone(), labels[rows], generator)
            return self._finished(watched, found, images[rows])

        return victim.confirmed(against, images, labels)

    def _watched(
        self, victim: Victim, images: Tensor, labels: Tensor, aims: Tensor | None = None
    ) -> Watched:
        if self.needs_labels:
            return Watched(victim, images, labels, aims)
        return Displaced(victim, images)

    def _finished(self, watched: Watched, found: Tensor, images: Tensor) -> Tensor:
        """Check what the search found, and put any earlier success in its place."""
        self._check_result(found, images)
        found = found.detach().to(images)
        return watched.worst_case(found, images) if self.takes_worst_case else found

    def _check_result(self, found: Tensor, images: Tensor) -> None:
        name, eps = self.name or self.label, getattr(self, "eps", None)
        if not (isinstance(found, Tensor) and found.shape == images.shape):
            raise RobustlensError(f"{name} must return images of the shape that it was given.")
        change = (found.detach() - images).flatten(1)
        farthest = torch.linalg.vector_norm(change, self.budget_norm or math.inf, 1).max()
        # One transfer brings all three to the host. A value that is not finite shows in each.
        distance, low, high = torch.stack([farthest, found.min(), found.max()]).tolist()
        if not math.isfinite(low + high):
            raise RobustlensError(
                f"{name} gave images that are not finite. Check that the model's gradient is."
            )
        if isinstance(eps, Real) and self.budget_norm:
            rounding = 1e-7 * change.shape[1] ** (1 / self.budget_norm)  # of every pixel
            if distance > 1.0001 * float(eps) + max(rounding, RANGE_TOLERANCE / 10):
                raise RobustlensError(
                    f"{name} left its budget: it moved an image by {distance:.4g}, and eps is "
                    f"{eps:.4g}. Project its result or, if eps is no l-inf distance, set its "
                    "class's `budget_norm` to 2, 1 or None."
                )
        if low < -RANGE_TOLERANCE or high > 1 + RANGE_TOLERANCE:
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
        return self.climbed(model, labels, self.search(images, generator))

    def climbed(self, model: nn.Module, labels: Tensor, search: Search) -> Tensor:
        """Take the steps of `search` up the cross-entropy."""

        def loss(candidates: Tensor) -> Tensor:
            if isinstance(model, Watched):
                # This has the gradient of the loss, which is found in whichever way is fastest.
                return (candidates * model.slopes(candidates.detach())[1]).sum()
            # Summed, so that an image's gradient does not shrink with the size of its batch.
            return F.cross_entropy(model(candidates), labels, reduction="sum")

        return ascend(search, loss, self.steps)


def ascend(search: Search, loss: Loss, steps: int) -> Tensor:
    """The last iterate's image, not rounded to 8 bits."""
    latent = search.start
    for _ in range(steps):
        with torch.enable_grad():
            variable = latent.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(loss(search.render(variable)), variable)
        latent = search.step(latent, gradient)
    return search.render(latent)

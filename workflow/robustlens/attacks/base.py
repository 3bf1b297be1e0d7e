"""Defines the base classes of attacks: checks of input and output, and the gradient ascent loop."""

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
from robustlens.attacks.search.successes import EmbeddingDistance, SuccessTracker
from robustlens.attacks.search.targeted import towards
from robustlens.attacks.search.victim import Victim
from robustlens.errors import RobustlensError, UnmeasurableError
from robustlens.models.fast_copies.choosing import FastCopies, FastCopy
from robustlens.models.fast_copies.streamlining import is_plain, streamlined
from robustlens.runtime.modes import private_random_state, seed_global_state
from robustlens.runtime.reading.checks import RANGE_TOLERANCE, check_batch_independence, is_random

Loss = Callable[[Tensor], Tensor]  # maps images to the scalar that the attack maximises
FEWEST_STEPS_FOR_BFLOAT16 = 10  # An attack with fewer steps does not use bfloat16.
RANDOM_MODEL_MESSAGE = (
    "The model is random even in evaluation mode, so it would seem robust under this attack. "
    "Average over `draws`, use autoattack's version=rand, audit it, or turn off its noise."
)


@dataclass(frozen=True)
class Attack(ABC):
    """An `Attack` turns clean images into adversarial images for a model.

    Calling an attack checks both the model and the result. Training runs only `perturb`, which
    makes none of these checks.
    """

    name: str = field(default="", kw_only=True, compare=False)  # its name in the registry

    # The norm of the change in pixels that `eps` bounds, or None if eps measures something else.
    budget_norm: ClassVar[float | None] = math.inf
    # Whether the attack maximises the cross-entropy, and always gives the model its whole batch.
    climbs_cross_entropy: ClassVar[bool] = False
    # Whether the clean image or any iterate counts if misclassified, and not only the last iterate.
    takes_worst_case: ClassVar[bool] = True
    # Whether the attack reads no inner layer, so that a fast copy can stand in for the model.
    reads_only_logits: ClassVar[bool] = False
    may_round: ClassVar[bool] = False  # whether the fast copy may compute in bfloat16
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
        """Return adversarial images for the model in evaluation mode, on the device of `images`.

        Pass a seeded generator for a repeatable result. The global generator is never touched. With
        `until_fooled`, the attack stops working on an image once it is misclassified. The same
        images are then fooled in less time, but the results are not the attack's last iterates.
        """
        if generator is None:
            generator = Generator()
            generator.seed()
        images = torch.as_tensor(images)
        copies, generators = FastCopies(model), BatchGenerators.of_batch(generator, len(images))
        if not self.needs_labels:
            adversarial = self.on_embedding(copies, images, generators)
        elif labels is None:
            raise RobustlensError("This attack needs labels. Pass them, or use objective=features.")
        else:
            with copies.classifying(images, labels) as task:
                adversarial = self.checked(
                    copies, task.images, task.labels, generators, until_fooled
                )
        precision = torch.promote_types(images.dtype, torch.float32)
        adversarial = adversarial.to(images.device, precision)
        return (
            adversarial
            if adversarial.shape == images.shape
            else adversarial.expand_as(images).contiguous()
        )

    def on_embedding(
        self, copies: FastCopies, images: Tensor, generators: BatchGenerators
    ) -> Tensor:
        """Return images whose embeddings lie far from the clean ones. This needs no labels."""
        with copies.of_embedding.classifying(images, torch.zeros(len(images))) as task:
            adversarial = self.checked(copies.of_embedding, task.images, task.labels, generators)
        return adversarial.expand_as(images)

    def checked(
        self,
        copies: FastCopies,
        images: Tensor,
        labels: Tensor,
        generators: BatchGenerators,
        until_fooled: bool = False,
    ) -> Tensor:
        """Attack one or more batches, and refuse a model that would only seem robust.

        Call this within `copies.classifying()`.
        """
        model = copies.model
        with private_random_state(images.device):
            is_users_model = not is_plain(model)
            draws = self._draws(model, images, generators.generators[0]) if is_users_model else 1
            if is_users_model:
                check_batch_independence(model, images)
            if checks_gradient := is_users_model and self.needs_gradient:
                check_has_gradient(model, images)
            fast_copy = self._choose_fast_copy(copies, images) if draws == 1 else copies.of(model)
            fast_copy = fast_copy if self.needs_labels else copies.of(fast_copy.network)
            # Where only the last iterate counts, an earlier success is no reason to stop.
            stops_early = until_fooled and (self.takes_worst_case or not self.climbs_cross_entropy)
            victim = Victim(model, fast_copy, draws, stops_early)
            if (target := self.class_to_reach) is None:
                adversarial = self.run(victim, images, labels, generators)
            else:
                adversarial = self.run(towards(victim, target), images, 0 * labels, generators)
            if checks_gradient and self.needs_labels:
                logits = victim.exact_logits(adversarial)
                for rows, _ in generators.by_batch():
                    batch = images[rows], adversarial[rows], labels[rows], logits[rows]
                    check_gradient(model, *batch, is_random=draws > 1)
        return adversarial

    def run(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        """Attack the batches one after another, without checking the model.

        Call this within `classifying()`. An attack that can keep each image's random draws separate
        overrides this method, so that several batches can share a forward pass.
        """
        return torch.cat(
            [
                self._confirmed(victim, images[rows], labels[rows], batch_generators.generators[0])
                for rows, batch_generators in generators.by_batch()
            ]
        )

    @property
    def needs_labels(self) -> bool:
        """Whether the attack needs labels. Only an attack on the embedding does not."""
        return getattr(self, "objective", None) != "features"

    @property
    def class_to_reach(self) -> int | None:
        """The target class of a targeted attack, or None if any misclassification is a success."""
        return None

    @property
    def label(self) -> str:
        """The attack's declared name, or a plug-in's name without its module."""
        return self.name.rpartition(":")[2].rpartition(".")[2] or type(self).__name__

    @property
    def settings(self) -> dict[str, Any]:
        """The attack's settings by name, without those that are None."""
        return {
            key: value for key, value in vars(self).items() if key != "name" and value is not None
        }

    def parts(self, classes: int) -> tuple[str, ...]:
        """Return the names of the attacks that an ensemble runs. A single attack has no parts."""
        return ()

    @abstractmethod
    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        """Return adversarial images, without any checks and without changing the model's mode."""

    def _draws(self, model: nn.Module, images: Tensor, generator: Generator) -> int:
        """Return the number of passes to average over, which is 1 unless the model is random.

        For a random model this also seeds the global generator from `generator`, so that the
        model's own noise is repeatable. A random model is refused unless the attack has at least
        two `draws`.
        """
        if not is_random(model, images):
            return 1
        if (draws := int(getattr(self, "draws", None) or 1)) < 2:
            raise UnmeasurableError(RANDOM_MODEL_MESSAGE)
        seed_global_state(generator, images.device)
        return draws

    def _choose_fast_copy(self, copies: FastCopies, images: Tensor) -> FastCopy:
        """Choose the fast copy of the model that this attack searches."""
        if self.reads_only_logits:
            # A search in bfloat16 must be confirmed in float32, which outweighs the time that it
            # saves unless the attack takes many steps.
            is_long = (
                getattr(self, "steps", 1) is None
                or getattr(self, "steps", 1) >= FEWEST_STEPS_FOR_BFLOAT16
            )
            return copies.fastest(images, self.may_round and is_long and self.needs_labels)
        return copies.of(streamlined(copies.model))

    def _confirmed(
        self, victim: Victim, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        """Run `perturb` on the fast copy, and again on the model where the copy was unreliable."""

        def search_rows(run_victim: Victim, rows: Tensor | slice) -> Tensor:
            tracker = self._tracker_for(run_victim, images[rows], labels[rows])
            attacked_model = run_victim if self.reads_only_logits else run_victim.fast_copy.network
            attacked_model = tracker if self.climbs_cross_entropy else attacked_model
            adversarial = self.perturb(
                attacked_model, images[rows].clone(), labels[rows], generator
            )
            return self._finished(tracker, adversarial, images[rows])

        return victim.confirmed(search_rows, images, labels)

    def _tracker_for(
        self, victim: Victim, images: Tensor, labels: Tensor, target_classes: Tensor | None = None
    ) -> SuccessTracker:
        """Return the module that computes this attack's gradients and records its successes."""
        if self.needs_labels:
            return SuccessTracker(victim, images, labels, target_classes)
        return EmbeddingDistance(victim, images)

    def _finished(self, tracker: SuccessTracker, adversarial: Tensor, images: Tensor) -> Tensor:
        """Check the search's result, and put an earlier success in the place of a failed image."""
        self._check_result(adversarial, images)
        adversarial = adversarial.detach().to(images)
        return tracker.worst_case(adversarial, images) if self.takes_worst_case else adversarial

    def _check_result(self, adversarial: Tensor, images: Tensor) -> None:
        """Refuse a result that is misshapen, not finite, beyond the budget or outside [0, 1]."""
        name, eps = self.name or self.label, getattr(self, "eps", None)
        if not (isinstance(adversarial, Tensor) and adversarial.shape == images.shape):
            raise RobustlensError(f"{name} must return images of the shape that it was given.")
        change = (adversarial.detach() - images).flatten(1)
        farthest = torch.linalg.vector_norm(change, self.budget_norm or math.inf, 1).max()
        # One transfer brings all three numbers to the host. A non-finite pixel shows in them.
        distance, low, high = torch.stack([farthest, adversarial.min(), adversarial.max()]).tolist()
        if not math.isfinite(low + high):
            raise RobustlensError(
                f"{name} gave images that are not finite. Check that the model's gradient is."
            )
        if isinstance(eps, Real) and self.budget_norm:
            rounding = 1e-7 * change.shape[1] ** (1 / self.budget_norm)  # if every pixel is rounded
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
    """A `Search` is a threat model for one batch: a latent's start, its images and its step.

    The latent is the variable that the attack optimises, such as the pixels or JPEG coefficients.
    `step` must return a latent that the threat model allows.
    """

    start: Tensor
    render: Callable[[Tensor], Tensor]  # maps a latent to its images
    step: Callable[[Tensor, Tensor], Tensor]  # maps a latent and its gradient to the next latent


@dataclass(frozen=True)
class IterativeAttack(Attack):
    """An `IterativeAttack` takes `steps` steps of gradient ascent on the latent of a `Search`.

    Nothing here waits for the device, so that training can record the attack in a CUDA graph.
    """

    eps: float
    steps: int

    climbs_cross_entropy = reads_only_logits = may_round = True

    @abstractmethod
    def search(self, images: Tensor, generator: Generator) -> Search:
        """Return the `Search` for these images, with any random start drawn from `generator`."""

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        return self.ascend_cross_entropy(model, labels, self.search(images, generator))

    def ascend_cross_entropy(self, model: nn.Module, labels: Tensor, search: Search) -> Tensor:
        """Maximise the cross-entropy with the steps of `search`, and return the last iterate."""

        def loss(candidates: Tensor) -> Tensor:
            if isinstance(model, SuccessTracker):
                # The victim computes the loss's gradient in the fastest way that it has. This sum
                # is a surrogate with that same gradient.
                return (candidates * model.loss_gradients(candidates.detach())[1]).sum()
            # Summed, so that an image's gradient does not shrink with the size of its batch.
            return F.cross_entropy(model(candidates), labels, reduction="sum")

        return ascend(search, loss, self.steps)


def ascend(search: Search, loss: Loss, steps: int) -> Tensor:
    """Run gradient ascent on `loss`, and return the final images, not rounded to 8 bits."""
    latent = search.start
    for _ in range(steps):
        with torch.enable_grad():
            variable = latent.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(loss(search.render(variable)), variable)
        latent = search.step(latent, gradient)
    return search.render(latent)

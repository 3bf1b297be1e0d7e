"""What all attacks share: checked input, and one loop of gradient ascent on a latent."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from robustlens.models.streamlining import streamlined
from robustlens.runtime.checks import check_gradient, check_images, classifying
from robustlens.runtime.devices import as_input, device_of
from robustlens.runtime.modes import constant_weights

Loss = Callable[[Tensor], Tensor]  # images to the scalar that the attack raises


@dataclass(frozen=True)
class Attack(ABC):
    name: str = field(default="", kw_only=True, compare=False)  # as it is declared

    def __call__(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator | None = None
    ) -> Tensor:
        """Adversarial images against the model in evaluation mode, on the device of `images`.

        Pass a seeded generator for a repeatable result. The global one is never touched.
        """
        if generator is None:
            generator = Generator()
            generator.seed()
        images, labels = torch.as_tensor(images), torch.as_tensor(labels)
        device = device_of(model, images.device)
        check_images(images)
        with constant_weights(model), torch.inference_mode(False):
            inputs = as_input(model, images).clamp_(0, 1)
            targets = labels.to(device).clone()
            with classifying(model, inputs, targets):
                check_gradient(model, inputs)
                attacked = self._network_to_search(model)
                return self.perturb(attacked, inputs, targets.long(), generator).to(images)

    def parts(self, classes: int) -> tuple[str, ...]:
        """The attacks that an ensemble runs. It is empty for a single attack."""
        return ()

    def _network_to_search(self, model: nn.Module) -> nn.Module:
        return streamlined(model, fold=True)

    @abstractmethod
    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        """The attack itself, unchecked and with the model in whichever mode it is."""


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

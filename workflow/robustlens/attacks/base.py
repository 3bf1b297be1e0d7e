"""What all attacks share: checked input, and one loop of gradient ascent on a latent."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from robustlens.checks import check_gradient, check_images, classifying
from robustlens.errors import RobustlensError
from robustlens.models.streamlining import streamlined
from robustlens.runtime import as_input, constant_weights, device_of

Loss = Callable[[Tensor], Tensor]  # images to the scalar that the attack raises


@dataclass(frozen=True)
class Attack(ABC):
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name not in ("variant", "layer") and value is not None:
                whole = name.endswith(("steps", "queries"))
                kind: Any = Integral if whole else Real
                if not (isinstance(value, kind) and 0 <= value < math.inf):
                    number = "whole number" if whole else "number"
                    raise RobustlensError(f"{name} must be a {number} of at least 0: {value!r}.")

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
                attacked = self._stand_in(model)
                return self.perturb(attacked, inputs, targets.long(), generator).to(images)

    def _stand_in(self, model: nn.Module) -> nn.Module:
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

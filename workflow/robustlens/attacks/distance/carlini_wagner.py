"""The l2 attack of Carlini and Wagner 2017 at one fixed weight, and Kim et al.'s NRF family.

Neither has a budget. Nothing stops early, so every image gets the same effort in any batch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, cast

import torch
from torch import Generator, Tensor, nn

from robustlens.attacks.base import Attack
from robustlens.attacks.distance.search_over_c import nearest_fooling
from robustlens.attacks.search.geometry import direction
from robustlens.attacks.search.losses import margins_of
from robustlens.attacks.search.randomness import BatchGenerators
from robustlens.attacks.search.victim import Victim, rows_where
from robustlens.bottleneck.controls import highest
from robustlens.bottleneck.distillation import distill, noise_for
from robustlens.bottleneck.split import Split
from robustlens.models.fast_copies.choosing import FastCopies, FastCopy
from robustlens.models.fast_copies.streamlining import is_plain

LARGEST_TANH = 1 - 1e-6  # a pixel at exactly 0 or 1 could never move

Cost = Callable[[Tensor], tuple[Tensor, Tensor]]  # images to their logits, and the summed cost


def _hinge(logits: Tensor, labels: Tensor, aims: Tensor | None = None) -> Tensor:
    return margins_of(logits, labels).relu()


@dataclass(frozen=True)
class CarliniWagner(Attack):
    """Returns each image's closest misclassified iterate, or the clean image if there was none.

    Without `c`, it is searched for each image, and each value gets `steps`.
    """

    c: float | None
    steps: int
    step_size: float

    takes_worst_case = False  # It does so itself.
    reads_only_logits = True

    def run(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        """Nothing is drawn, so all batches go together."""
        return self._confirmed(victim, images, labels, Generator())

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        result, victim = images.clone(), Victim.of(model)
        # An image that is misclassified already is its own closest.
        if len(rows := rows_where(victim.logits(images).argmax(1) == labels)):
            images, labels = images[rows], labels[rows]
            result[rows] = (
                nearest_fooling(victim, images, labels, self.steps, self.step_size)
                if self.c is None
                else self._minimise(images, labels, self._cost(model, images, labels))
            )
        return result

    def _cost(self, model: nn.Module, images: Tensor, labels: Tensor) -> Cost:
        victim = Victim.of(model)

        def cost(candidates: Tensor) -> tuple[Tensor, Tensor]:
            logits, _, gradient = victim.slopes(candidates.detach(), _hinge, labels)
            # This sum has the gradient of c times the margins that are left.
            return logits, cast(float, self.c) * (candidates * gradient).sum()

        return cost

    def _minimise(self, images: Tensor, labels: Tensor, cost: Cost) -> Tensor:
        latent = (2 * images - 1).clamp(-LARGEST_TANH, LARGEST_TANH).atanh().requires_grad_()
        adam = torch.optim.Adam([latent], self.step_size)
        best, closest = images, images.new_full((len(images),), torch.inf)
        for _ in range(self.steps):
            with torch.enable_grad():
                candidates = (latent.tanh() + 1) / 2
                distances = (candidates - images).square().sum((1, 2, 3))
                logits, extra = cost(candidates)
                (latent.grad,) = torch.autograd.grad(distances.sum() + extra, latent)
            adam.step()
            better = (logits.argmax(1) != labels) & (distances < closest)
            closest = torch.where(better, distances.detach(), closest)
            best = torch.where(better.view(-1, 1, 1, 1), candidates.detach(), best)
        return best


@dataclass(frozen=True)
class Nrf(CarliniWagner):
    """CW with a unit push, times `push`, along the margin's gradient on the non-robust channels.

    "coupled" shares one unit among the batch, as the authors' code does (with push=1).
    "random-mask" (of the same size) and "all-channels" are controls.
    """

    c: float
    push: float
    beta: float
    mask_steps: int
    layer: str | None
    variant: str

    on_robust: ClassVar[bool] = False
    sign: ClassVar[int] = 1
    reads_only_logits = False

    def run(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        """A layer of the whole batch is read at once, so each batch goes alone."""
        return Attack.run(self, victim, images, labels, generators)

    def _form(self, forms: FastCopies, images: Tensor) -> FastCopy:
        """Folding leaves the output of our networks' last batch norm, but perhaps not `layer`'s."""
        may_fold = self.layer is None and is_plain(forms.model)
        return forms.fastest(images) if may_fold else super()._form(forms, images)

    def _cost(self, model: nn.Module, images: Tensor, labels: Tensor) -> Cost:
        split = Split.at(model, self.layer)
        mask = self._channels(split, images, labels)[..., None, None]

        def cost(candidates: Tensor) -> tuple[Tensor, Tensor]:
            features, logits = split.run(candidates)
            margin = margins_of(logits, labels).relu().sum()
            slope = mask * torch.autograd.grad(margin, features, retain_graph=True)[0]
            unit = direction(slope[None])[0] if self.variant == "coupled" else direction(slope)
            return logits, self.c * margin + self.sign * self.push * (unit * features).sum()

        return cost

    def _channels(self, split: Split, images: Tensor, labels: Tensor) -> Tensor:
        """Fitted once, to the clean image."""
        if self.variant == "all-channels":
            return images.new_ones(1, 1)
        fitted = distill(
            split.network, split.layer, images, labels, self.beta, steps=self.mask_steps
        )
        chosen = (fitted.robust == self.on_robust).to(images.device)
        if self.variant == "random-mask":
            return highest(noise_for(images, chosen.shape[1], 1, seed=-1)[0], chosen.sum(1))
        return chosen


class Nrf2(Nrf):
    sign = -1


class Rf(Nrf):
    on_robust = True


class Rf2(Nrf):
    on_robust, sign = True, -1

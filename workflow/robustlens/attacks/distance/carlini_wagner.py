"""Implements the l2 attack of Carlini and Wagner 2017 (CW), and the NRF family of Kim et al.

These attacks have no budget. They never stop early, so every image gets the same effort in any
batch. The optimisation at one fixed weight c is here, and the search over c is in `search_over_c`.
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

LARGEST_TANH = 1 - 1e-6  # Under tanh, a pixel at exactly 0 or 1 could never move.

Cost = Callable[[Tensor], tuple[Tensor, Tensor]]  # maps images to their logits and summed cost


def _hinge(logits: Tensor, labels: Tensor, target_classes: Tensor | None = None) -> Tensor:
    return margins_of(logits, labels).relu()


@dataclass(frozen=True)
class CarliniWagner(Attack):
    """Minimises the squared l2 distance plus `c` times the margin that is left.

    The result is each image's closest misclassified iterate, or the clean image if there was none.
    If `c` is None, the attack searches over c for each image, with `steps` steps for each value.
    """

    c: float | None
    steps: int
    step_size: float

    takes_worst_case = False  # The attack keeps its own best iterate.
    reads_only_logits = True

    def run(
        self, victim: Victim, images: Tensor, labels: Tensor, generators: BatchGenerators
    ) -> Tensor:
        """Attack all batches together, which is possible because CW draws no random numbers."""
        return self._confirmed(victim, images, labels, Generator())

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        result, victim = images.clone(), Victim.of(model)
        # An image that is misclassified already needs no change.
        if len(rows := rows_where(victim.logits(images).argmax(1) == labels)):
            images, labels = images[rows], labels[rows]
            result[rows] = (
                nearest_fooling(victim, images, labels, self.steps, self.step_size)
                if self.c is None
                else self._minimise(images, labels, self._cost(model, images, labels))
            )
        return result

    def _cost(self, model: nn.Module, images: Tensor, labels: Tensor) -> Cost:
        """Return the function that gives the logits, and the term that is added to the distance."""
        victim = Victim.of(model)

        def cost(candidates: Tensor) -> tuple[Tensor, Tensor]:
            logits, _, gradient = victim.loss_gradients(candidates.detach(), _hinge, labels)
            # This sum is a surrogate with the gradient of c times the positive margins.
            return logits, cast(float, self.c) * (candidates * gradient).sum()

        return cost

    def _minimise(self, images: Tensor, labels: Tensor, cost: Cost) -> Tensor:
        """Minimise squared distance plus `cost` in tanh space, and return the closest successes."""
        latent = (2 * images - 1).clamp(-LARGEST_TANH, LARGEST_TANH).atanh().requires_grad_()
        adam = torch.optim.Adam([latent], self.step_size)
        best, closest = images, images.new_full((len(images),), torch.inf)
        for _ in range(self.steps):
            with torch.enable_grad():
                candidates = (latent.tanh() + 1) / 2
                distances = (candidates - images).square().sum((1, 2, 3))
                logits, attack_cost = cost(candidates)
                (latent.grad,) = torch.autograd.grad(distances.sum() + attack_cost, latent)
            adam.step()
            better = (logits.argmax(1) != labels) & (distances < closest)
            closest = torch.where(better, distances.detach(), closest)
            best = torch.where(better.view(-1, 1, 1, 1), candidates.detach(), best)
        return best


@dataclass(frozen=True)
class Nrf(CarliniWagner):
    """Adds to CW a push on the non-robust channels of `layer`, which lowers the margin.

    The push is the margin's gradient on those channels, scaled to length `push` for each image. The
    variant "coupled" scales the gradient of the whole batch together, as the authors' code does
    (with push=1). Two variants are controls: "random-mask" pushes as many channels chosen at
    random, and "all-channels" pushes every channel.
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
        """Attack each batch separately, because the layer is read for a whole batch at once."""
        return Attack.run(self, victim, images, labels, generators)

    def _choose_fast_copy(self, copies: FastCopies, images: Tensor) -> FastCopy:
        """Choose a copy with folded batch norms only for the default layer of our own networks.

        Folding preserves the output of their last batch norm, but may change that of another
        `layer`.
        """
        may_fold = self.layer is None and is_plain(copies.model)
        return copies.fastest(images) if may_fold else super()._choose_fast_copy(copies, images)

    def _cost(self, model: nn.Module, images: Tensor, labels: Tensor) -> Cost:
        split = Split.at(model, self.layer)
        mask = self._channels(split, images, labels)[..., None, None]

        def cost(candidates: Tensor) -> tuple[Tensor, Tensor]:
            features, logits = split.run(candidates)
            margin = margins_of(logits, labels).relu().sum()
            gradient = mask * torch.autograd.grad(margin, features, retain_graph=True)[0]
            unit = (
                direction(gradient[None])[0] if self.variant == "coupled" else direction(gradient)
            )
            return logits, self.c * margin + self.sign * self.push * (unit * features).sum()

        return cost

    def _channels(self, split: Split, images: Tensor, labels: Tensor) -> Tensor:
        """Return the mask of the channels to push. It is fitted once, to the clean images."""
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
    """Runs NRF with the push reversed."""

    sign = -1


class Rf(Nrf):
    """Runs NRF with the push on the robust channels."""

    on_robust = True


class Rf2(Nrf):
    """Runs NRF with a reversed push on the robust channels."""

    on_robust, sign = True, -1

"""Implements Carlini and Wagner's search over c, for each image's nearest misclassified point.

Each image's distance and margin are measured relative to its own scale, so the scale of the logits
does not matter.
"""

import math

import torch
from torch import Tensor

from robustlens.attacks.search.geometry import lengths
from robustlens.attacks.search.losses import lead, margins_of
from robustlens.attacks.search.victim import Victim

ROUNDS = 4  # the number of values of c that every image gets
MOST_ROUNDS = 10  # the most values of c for an image that has not been fooled yet
FIRST_C = 4  # A linear model needs 2.
# A success must lie past the boundary by this share of the largest logit, so that no rounding error
# can undo it.
CLEARANCE = 1e-4
HALVINGS = 10  # steps of the bisection towards the clean image


@torch.no_grad()
def nearest_fooling(
    victim: Victim, images: Tensor, labels: Tensor, steps: int, step_size: float
) -> Tensor:
    """Return the nearest misclassified point that is found for each image.

    All `images` must be classified correctly. An image that cannot be fooled is returned unchanged.
    """
    logits, leads, gradient = victim.loss_gradients(images, lead, labels)
    clearance = CLEARANCE * logits.abs().amax(1)
    margins = clearance - leads
    farthest = math.sqrt(images[0].numel()) / 4
    # `reach` is each image's unit of distance. It starts as the distance to the boundary if the
    # model were linear, and later is the least distance at which the image was fooled.
    reach = (margins / lengths(gradient).flatten()).nan_to_num(farthest).clamp(1e-6, farthest)

    best, is_fooled = images.clone(), torch.zeros_like(labels, dtype=torch.bool)
    c, too_low = torch.full_like(reach, FIRST_C), torch.zeros_like(reach)
    high_enough = torch.full_like(reach, torch.inf)
    for round_ in range(MOST_ROUNDS):
        (rows,) = torch.where(~is_fooled | (round_ < ROUNDS))
        if not len(rows):
            break
        problem = _Problem(victim, images[rows], labels[rows], clearance[rows])
        adversarial, success = problem.minimise(
            best[rows], reach[rows], c[rows] / margins[rows], steps, step_size
        )
        adversarial = problem.bisect_towards_clean(adversarial) if success.any() else adversarial
        distances = lengths(adversarial - images[rows]).flatten()
        is_nearer = success & (~is_fooled[rows] | (distances < reach[rows]))
        best[rows] = torch.where(is_nearer.view(-1, 1, 1, 1), adversarial, best[rows])
        reach[rows] = torch.where(is_nearer, distances, reach[rows])
        is_fooled[rows] = is_fooled[rows] | success
        high_enough[rows] = torch.where(success, c[rows], high_enough[rows])
        too_low[rows] = torch.where(success, too_low[rows], c[rows])
        c = torch.where(high_enough.isfinite(), (too_low + high_enough) / 2, 10 * c)
        reach = torch.where(is_fooled, reach, (2 * reach).clamp_max(farthest))
    return best


class _Problem:
    """A `_Problem` is CW's optimisation for some images, with one value of c for each image."""

    def __init__(self, victim: Victim, images: Tensor, labels: Tensor, clearance: Tensor) -> None:
        self._victim, self._images, self._labels = victim, images, labels
        self._clearance = clearance

    def _shortfall(self, candidates: Tensor) -> Tensor:
        """Return the margin plus the clearance, which is negative for a success."""
        logits = self._victim.logits(candidates, settled=False)
        return margins_of(logits, self._labels) + self._clearance

    def minimise(
        self, start: Tensor, reach: Tensor, c: Tensor, steps: int, step_size: float
    ) -> tuple[Tensor, Tensor]:
        """Minimise (distance / reach)^2 + c * shortfall with Adam.

        Return each image's nearest success, and whether it had any. A clamp keeps the pixels in
        range, since tanh would freeze the pixels at 0 or 1. The step size shrinks along a cosine,
        so that the result is an optimum and does not overshoot.
        """
        images, area = self._images, self._images[0].numel()
        unit = reach.view(-1, 1, 1, 1) / math.sqrt(area)  # A change of `reach` has an RMS of 1.
        latent = ((start - images) / unit).requires_grad_()
        adam = torch.optim.Adam([latent], betas=(0.9, 0.99))
        best, nearest = images, torch.full_like(reach, torch.inf)
        for step in range(steps):
            adam.param_groups[0]["lr"] = step_size * (1 + math.cos(math.pi * step / steps))
            with torch.enable_grad():
                candidates, squares = images + unit * latent, latent.square().mean((1, 2, 3))
                _, leads, gradient = self._victim.loss_gradients(
                    candidates.detach(), lead, self._labels
                )
                shortfall = self._clearance - leads
                # A surrogate with the gradient of the shortfall, while the shortfall is positive.
                hinge = -(candidates * gradient).sum((1, 2, 3)) * (shortfall > 0)
                cost = area * (squares + c * hinge).sum()
                (latent.grad,) = torch.autograd.grad(cost, latent)
            is_nearer = (shortfall < 0) & (squares < nearest)
            nearest = torch.where(is_nearer, squares, nearest)
            best = torch.where(is_nearer.view(-1, 1, 1, 1), candidates.clamp(0, 1), best)
            adam.step()
            latent.clamp_(-images / unit, (1 - images) / unit)
        return best, nearest.isfinite()

    def bisect_towards_clean(self, fooling: Tensor) -> Tensor:
        """Bisect towards the clean images, and return the nearest points that still succeed."""
        near = self._images
        for _ in range(HALVINGS):
            middle = (near + fooling) / 2
            fools = (self._shortfall(middle) < 0).view(-1, 1, 1, 1)
            near, fooling = torch.where(fools, near, middle), torch.where(fools, middle, fooling)
        return fooling

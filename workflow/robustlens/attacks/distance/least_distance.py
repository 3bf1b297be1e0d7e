"""Finds each image's least distance to a misclassification, which gives the accuracy at any eps.

A search along the decision boundary finds a nearby misclassified point. APGD then attacks with a
budget just below that distance, because its long steps reach other parts of the boundary. Each
success of APGD starts another search along the boundary.
"""

import math

import torch
from torch import Tensor

from robustlens.attacks import MOST_TARGETS
from robustlens.attacks.autoattack.apgd import apgd, random_start
from robustlens.attacks.search.losses import cross_entropy, lead, rivals_of
from robustlens.attacks.search.randomness import BatchGenerators
from robustlens.attacks.search.victim import Victim, is_wrong, rows_where
from robustlens.attacks.threats.norms import PER_IMAGE, Norm

INSIDE = 0.97  # the share of the least distance so far that APGD gets as its budget
MOST_ROUNDS = 6
# How far the first step moves towards the nearest point of the linearised boundary, as a share of
# the way. The share decays on a cosine schedule.
FIRST_PULL = 0.3
MOMENTUM = 0.7
HALVINGS = 8  # steps of the final bisection


@torch.no_grad()
def least_distances(
    victim: Victim,
    images: Tensor,
    labels: Tensor,
    norm: Norm,
    steps: int,
    targets: int,
    generators: BatchGenerators,
) -> Tensor:
    """Return the distance from each image to the nearest misclassified point that was found.

    The distance is zero for an image that is misclassified already, and infinite for an image that
    was never fooled. The search starts towards each of the `targets` nearest wrong classes.
    """
    logits, distances = victim.logits(images), images.new_zeros(len(images))
    if not (correct := ~is_wrong(logits, labels)).any():
        return distances
    generators = generators.of(rows_where(correct))
    fresh_generators = generators.copy()
    search = _Search(victim, images[correct], labels[correct], norm)
    rows = torch.arange(len(search.images), device=images.device)
    for target_classes in search.nearest_classes(logits[correct], targets):
        search.follow_boundary(rows, search.images, target_classes, max(steps // 2, 2))
    early_stopping_victim = Victim(victim.model, victim.fast_copy, until_fooled=True)
    for _ in range(MOST_ROUNDS):
        farthest = norm.length(torch.ones_like(images[:1])) / 2
        budgets = INSIDE * search.least[rows].view(-1, 1, 1, 1).minimum(farthest)
        batch = search.images[rows], search.labels[rows]
        start = random_start(batch[0], norm, budgets, generators.of(rows))
        adversarial = apgd(
            early_stopping_victim, *batch, start, norm, budgets, steps, cross_entropy
        )
        fooled = search.keep(rows, adversarial, victim.logits(adversarial))
        if not len(rows := rows[fooled]):
            break
        search.follow_boundary(rows, adversarial[fooled], None, max(steps // 4, 2))
    search.finish(max(steps // 4, 2))
    if victim.fast_copy.tie_margin and len(unreliable := rows_where(search.misled())):
        batch = search.images[unreliable], search.labels[unreliable]
        exact_distances = least_distances(
            victim.plain, *batch, norm, steps, targets, fresh_generators.of(unreliable)
        )
        search.least[unreliable] = search.least[unreliable].minimum(exact_distances)
    return distances.masked_scatter(correct, search.least)


class _Search:
    """Holds each image's nearest misclassified point so far, and its distance in `least`."""

    def __init__(self, victim: Victim, images: Tensor, labels: Tensor, norm: Norm) -> None:
        self._victim, self._norm, self.images, self.labels = victim, norm, images, labels
        self._best, self.least = images.clone(), images.new_full((len(images),), torch.inf)

    def nearest_classes(self, logits: Tensor, count: int) -> Tensor:
        """Return the `count` classes (count, N) that would be nearest if the model were linear.

        Only the likeliest wrong classes are considered.
        """
        rivals, distances = rivals_of(logits, self.labels, MOST_TARGETS), []
        for target_classes in rivals.T:
            _, leads, gradient = self._victim.loss_gradients(
                self.images, lead, self.labels, target_classes
            )
            change = self._norm.to_plane(self.images, gradient, -leads.view(-1, 1, 1, 1))
            is_reached = (gradient * change).sum(PER_IMAGE) >= -0.99 * leads
            distances.append(torch.where(is_reached, self._norm.length(change).flatten(), math.inf))
        return rivals.gather(1, torch.stack(distances, 1).argsort(dim=1, stable=True)[:, :count]).T

    def keep(self, rows: Tensor, points: Tensor, logits: Tensor) -> Tensor:
        """Record the nearest successes so far, and return which of `points` are misclassified."""
        fooled = is_wrong(logits, self.labels[rows])
        distances = self._norm.length(points - self.images[rows]).flatten()
        is_nearer = fooled & (distances < self.least[rows])
        self._best[rows] = torch.where(is_nearer.view(-1, 1, 1, 1), points, self._best[rows])
        self.least[rows] = torch.where(is_nearer, distances, self.least[rows])
        return fooled

    def follow_boundary(
        self, rows: Tensor, points: Tensor, target_classes: Tensor | None, steps: int
    ) -> None:
        """Move `points` along the boundary towards the clean images, and record successes."""
        images, labels, mean_gradient = self.images[rows], self.labels[rows], None
        for step in range(steps):
            logits, leads, gradient = self._victim.loss_gradients(
                points, lead, labels, target_classes, settled=True
            )
            self.keep(rows, points, logits)
            leads, changes = leads.view(-1, 1, 1, 1), points - images
            mean_gradient = (
                gradient if mean_gradient is None else torch.lerp(gradient, mean_gradient, MOMENTUM)
            )
            cosine = (1 + math.cos(math.pi * step / steps)) / 2
            is_at_the_image = step == 0 and not changes.any()
            pull = 1 if is_at_the_image else FIRST_PULL * cosine + 0.005
            rise = ((mean_gradient * changes).sum(PER_IMAGE, True) - leads).clamp_min(0)
            changes = torch.lerp(changes, self._norm.to_plane(images, mean_gradient, rise), pull)
            # The pull removes only part of the lead. Rescaling the change removes the rest, and
            # puts the point just past the boundary.
            growth = (gradient * changes).sum(PER_IMAGE, True).clamp_min(1e-30)
            scale = (1 - (1 - pull) * leads / growth).clamp(0.8, 1.25) * (1.0005 + 0.003 * cosine)
            points = (images + scale * changes).clamp(0, 1)
        self.keep(rows, points, self._victim.logits(points))

    def misled(self) -> Tensor:
        """Return a mask of the images that were never fooled, or where the fast copy misleads."""
        logits = self._victim.plain.logits(self.images)
        return self._victim.misleads(self.images, self.labels, logits) | self.least.isinf()

    def finish(self, steps: int) -> None:
        """Bisect the line from each best point towards its clean image, to remove any overshoot.

        A search in bfloat16 cannot follow the boundary closely. So if the fast copy uses bfloat16,
        a last search along the boundary is first made on the original model.
        """
        rows = torch.arange(len(self.images), device=self.images.device)
        if (victim := self._victim).fast_copy.uses_bfloat16:
            self._victim = victim.plain
            self.follow_boundary(rows, self._best.clone(), None, steps)
            self._victim = victim
        far = self._best.clone()
        near = torch.lerp(self.images, far, INSIDE)
        for _ in range(HALVINGS):
            middle = (near + far) / 2
            fooled = self.keep(rows, middle, self._victim.logits(middle)).view(-1, 1, 1, 1)
            near, far = torch.where(fooled, near, middle), torch.where(fooled, middle, far)

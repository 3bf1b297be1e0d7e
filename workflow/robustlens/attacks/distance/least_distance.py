"""Each image's least fooling distance, from which follows the accuracy at every budget.

A walk along the decision boundary finds a near point. APGD then looks just inside that distance,
since its long steps reach other parts of the boundary, and each success starts another walk.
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
FIRST_PULL = 0.3  # towards the nearest point of the linearised boundary; it falls along a cosine
MOMENTUM = 0.7
HALVINGS = 8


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
    """Zero for an image that is wrong already, and infinite for one that was never fooled."""
    logits, distances = victim.logits(images), images.new_zeros(len(images))
    if not (correct := ~is_wrong(logits, labels)).any():
        return distances
    generators = generators.of(rows_where(correct))
    unused = generators.copy()
    search = _Search(victim, images[correct], labels[correct], norm)
    rows = torch.arange(len(search.images), device=images.device)
    for aims in search.nearest_classes(logits[correct], targets):
        search.walk(rows, search.images, aims, max(steps // 2, 2))
    hasty = Victim(victim.model, victim.form, until_fooled=True)
    for _ in range(MOST_ROUNDS):
        farthest = norm.length(torch.ones_like(images[:1])) / 2
        budgets = INSIDE * search.least[rows].view(-1, 1, 1, 1).minimum(farthest)
        batch = search.images[rows], search.labels[rows]
        start = random_start(batch[0], norm, budgets, generators.of(rows))
        found = apgd(hasty, *batch, start, norm, budgets, steps, cross_entropy)
        fooled = search.keep(rows, found, victim.logits(found))
        if not len(rows := rows[fooled]):
            break
        search.walk(rows, found[fooled], None, max(steps // 4, 2))
    search.finish(max(steps // 4, 2))
    if victim.form.doubt and len(doubted := rows_where(search.misled())):
        batch = search.images[doubted], search.labels[doubted]
        again = least_distances(victim.plain, *batch, norm, steps, targets, unused.of(doubted))
        search.least[doubted] = search.least[doubted].minimum(again)
    return distances.masked_scatter(correct, search.least)


class _Search:
    def __init__(self, victim: Victim, images: Tensor, labels: Tensor, norm: Norm) -> None:
        self._victim, self._norm, self.images, self.labels = victim, norm, images, labels
        self._best, self.least = images.clone(), images.new_full((len(images),), torch.inf)

    def nearest_classes(self, logits: Tensor, count: int) -> Tensor:
        """Of the likeliest wrong classes, the nearest (count, N) if the model were linear."""
        rivals, distances = rivals_of(logits, self.labels, MOST_TARGETS), []
        for aims in rivals.T:
            _, leads, gradient = self._victim.slopes(self.images, lead, self.labels, aims)
            change = self._norm.to_plane(self.images, gradient, -leads.view(-1, 1, 1, 1))
            is_reached = (gradient * change).sum(PER_IMAGE) >= -0.99 * leads
            distances.append(torch.where(is_reached, self._norm.length(change).flatten(), math.inf))
        return rivals.gather(1, torch.stack(distances, 1).argsort(dim=1, stable=True)[:, :count]).T

    def keep(self, rows: Tensor, points: Tensor, logits: Tensor) -> Tensor:
        """Returns which of the points fool the model."""
        fooled = is_wrong(logits, self.labels[rows])
        distances = self._norm.length(points - self.images[rows]).flatten()
        is_nearer = fooled & (distances < self.least[rows])
        self._best[rows] = torch.where(is_nearer.view(-1, 1, 1, 1), points, self._best[rows])
        self.least[rows] = torch.where(is_nearer, distances, self.least[rows])
        return fooled

    def walk(self, rows: Tensor, points: Tensor, aims: Tensor | None, steps: int) -> None:
        images, labels, mean = self.images[rows], self.labels[rows], None
        for step in range(steps):
            logits, leads, gradient = self._victim.slopes(points, lead, labels, aims, settled=True)
            self.keep(rows, points, logits)
            leads, changes = leads.view(-1, 1, 1, 1), points - images
            mean = gradient if mean is None else torch.lerp(gradient, mean, MOMENTUM)
            cosine = (1 + math.cos(math.pi * step / steps)) / 2
            is_at_the_image = step == 0 and not changes.any()
            pull = 1 if is_at_the_image else FIRST_PULL * cosine + 0.005
            rise = ((mean * changes).sum(PER_IMAGE, True) - leads).clamp_min(0)
            changes = torch.lerp(changes, self._norm.to_plane(images, mean, rise), pull)
            # Scaling makes up for what the pull left of the lead, and ends just past the boundary.
            growth = (gradient * changes).sum(PER_IMAGE, True).clamp_min(1e-30)
            scale = (1 - (1 - pull) * leads / growth).clamp(0.8, 1.25) * (1.0005 + 0.003 * cosine)
            points = (images + scale * changes).clamp(0, 1)
        self.keep(rows, points, self._victim.logits(points))

    def misled(self) -> Tensor:
        """For each image, whether it was never fooled, or the form misleads a search from it."""
        logits = self._victim.plain.logits(self.images)
        return self._victim.misleads(self.images, self.labels, logits) | self.least.isinf()

    def finish(self, steps: int) -> None:
        """Draw each point in along the line to the clean image, by what a walk may have overshot.

        A walk in bfloat16 cannot follow the boundary closely, so a last one is made without it.
        """
        rows = torch.arange(len(self.images), device=self.images.device)
        if (victim := self._victim).form.rounds:
            self._victim = victim.plain
            self.walk(rows, self._best.clone(), None, steps)
            self._victim = victim
        far = self._best.clone()
        near = torch.lerp(self.images, far, INSIDE)
        for _ in range(HALVINGS):
            middle = (near + far) / 2
            fooled = self.keep(rows, middle, self._victim.logits(middle)).view(-1, 1, 1, 1)
            near, far = torch.where(fooled, near, middle), torch.where(fooled, middle, far)

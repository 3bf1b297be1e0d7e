"""One batch under attack, with every success remembered."""

import torch
from torch import Tensor, nn

from robustlens.attacks.losses import Loss, cross_entropy, less_sure
from robustlens.attacks.victim import Victim, is_wrong


class Watched(nn.Module):
    """It takes one fixed batch of images, in whatever form an attack has given them.

    A random model's error on one form says little, so there nothing counts as a success.
    """

    def __init__(
        self, victim: Victim, images: Tensor, labels: Tensor, aims: Tensor | None = None
    ) -> None:
        super().__init__()
        self.victim, self._labels, self._aims = victim, labels, aims
        self.fooled = torch.zeros_like(labels, dtype=torch.bool)
        self.fooling = images  # for each of the fooled, the latest form that was misclassified

    @property
    def is_over(self) -> bool:
        return self.victim.until_fooled and bool(self.fooled.all())

    def forward(self, images: Tensor) -> Tensor:
        """For a user's own loop. These logits are never too sure to have a gradient."""
        logits = self.victim(images)
        self._remember(images, is_wrong(logits, self._labels))
        return less_sure(logits, self._labels)

    def slopes(self, images: Tensor, loss: Loss = cross_entropy) -> tuple[Tensor, Tensor]:
        """Each image's loss and its gradient. Both are zero for one that has been left."""
        if not (self.victim.until_fooled and self.fooled.any()):
            logits, losses, gradient = self.victim.slopes(images, loss, self._labels, self._aims)
            self._remember(images, is_wrong(logits, self._labels))
            return losses, gradient
        losses, gradient = images.new_zeros(len(images)), torch.zeros_like(images)
        if (left := ~self.fooled).any():
            labels, aims = self._labels[left], None if self._aims is None else self._aims[left]
            logits, losses[left], gradient[left] = self.victim.slopes(
                images[left], loss, labels, aims
            )
            self._remember(images, left.masked_scatter(left, is_wrong(logits, labels)))
        return losses, gradient

    def worst_case(self, found: Tensor, images: Tensor) -> Tensor:
        """`found`, unless that is classified correctly and an earlier or the clean form was not."""
        if self.victim.draws > 1:
            return found
        fooled = self.fooled | self._wrong_among(images, ~self.fooled)
        # An image that was left behind has drifted on without a gradient.
        kept = self._wrong_among(found, fooled & ~(self.fooled & self.victim.until_fooled))
        return torch.where((fooled & ~kept).view(-1, 1, 1, 1), self.fooling, found)

    def _wrong_among(self, images: Tensor, among: Tensor) -> Tensor:
        if not among.any():
            return among
        logits = self.victim.logits(images[among])
        return among.masked_scatter(among, is_wrong(logits, self._labels[among]))

    def _remember(self, images: Tensor, wrong: Tensor) -> None:
        if self.victim.draws == 1 and wrong.any():
            self.fooling = torch.where(wrong.view(-1, 1, 1, 1), images.detach(), self.fooling)
            self.fooled = self.fooled | wrong


class Displaced(Watched):
    """The victim gives embeddings, and the loss is their squared distance from the clean ones."""

    def __init__(self, victim: Victim, images: Tensor) -> None:
        super().__init__(victim, images, torch.arange(len(images), device=images.device))
        self._clean = victim.logits(images)

    def slopes(self, images: Tensor, loss: Loss = cross_entropy) -> tuple[Tensor, Tensor]:
        def distance(embeddings: Tensor, rows: Tensor, _aims: Tensor | None) -> Tensor:
            return (embeddings - self._clean[rows]).square().sum(1)

        return self.victim.slopes(images, distance, self._labels)[1:]

    def worst_case(self, found: Tensor, images: Tensor) -> Tensor:
        return found

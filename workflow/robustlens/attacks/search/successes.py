"""Tracks which images an attack has fooled at any of its steps, and keeps those iterates."""

import torch
from torch import Tensor, nn

from robustlens.attacks.search.losses import Loss, compress_margins, cross_entropy, margins_of
from robustlens.attacks.search.victim import Victim, is_wrong, rows_where, should_drop_fooled


class SuccessTracker(nn.Module):
    """Wraps a victim for one fixed batch of images, and records every iterate that fools it.

    An image is `fooled` once the victim's fast copy clearly misclassifies it. Until then, the
    iterate closest to being misclassified among its near ties is kept, and the original model
    judges that iterate at the end. One error of a random model says little, so for a random model
    nothing counts as a success.
    """

    def __init__(
        self, victim: Victim, images: Tensor, labels: Tensor, target_classes: Tensor | None = None
    ) -> None:
        super().__init__()
        self.victim, self._labels, self._target_classes = victim, labels, target_classes
        self.fooled = torch.zeros_like(labels, dtype=torch.bool)
        self.fooling = images  # for each image, a misclassified iterate or its closest near tie
        self._closest_tie = images.new_full((len(images),), torch.inf)  # the margin of that tie
        self._active_rows: Tensor | None = None  # the rows still attacked, or None for all rows
        self._steps = 0

    @property
    def is_over(self) -> bool:
        """Whether every image has been fooled and dropped, so that the search can stop."""
        return self._active_rows is not None and not len(self._active_rows)

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits and record any success, for an attack with a loop of its own.

        Large margins are compressed, so that the cross-entropy of these logits always has a
        gradient.
        """
        logits = self.victim(images)
        self._remember(images, *self._judge(logits.detach(), self._labels))
        return compress_margins(logits, self._labels)

    def loss_gradients(self, images: Tensor, loss: Loss = cross_entropy) -> tuple[Tensor, Tensor]:
        """Return each image's loss and its gradient, and record any success.

        Both are zero for an image that has been dropped from the search.
        """
        if self.is_over:
            return images.new_zeros(len(images)), torch.zeros_like(images)
        rows = slice(None) if self._active_rows is None else self._active_rows
        labels, target_classes = (
            self._labels[rows],
            None if self._target_classes is None else self._target_classes[rows],
        )
        logits, losses, gradient = self.victim.loss_gradients(
            images[rows], loss, labels, target_classes
        )
        wrong, margins = self._judge(logits, labels)
        if self._active_rows is not None:
            losses, wrong, margins = (
                values.new_zeros(len(images)).index_copy_(0, self._active_rows, values)
                for values in (losses, wrong, margins)
            )
            gradient = torch.zeros_like(images).index_copy_(0, self._active_rows, gradient)
        self._remember(images, wrong, margins)
        if self.victim.until_fooled and should_drop_fooled(self._steps, images):
            unfooled = rows_where(~self.fooled)
            self._active_rows = unfooled if len(unfooled) < len(images) else None
        return losses, gradient

    def fooling_or(self, others: Tensor) -> Tensor:
        """Return each image's misclassified iterate if it has one, and else its row of `others`."""
        self._settle_ties()
        return torch.where(self.fooled.view(-1, 1, 1, 1), self.fooling, others)

    def worst_case(self, adversarial: Tensor, images: Tensor) -> Tensor:
        """Return `adversarial`, with each failure replaced by an earlier success if there is one.

        An earlier success is a misclassified iterate, or else the clean image if that is
        misclassified. For a random model nothing is replaced.
        """
        if self.victim.draws > 1:
            return adversarial
        earlier = self.fooling_or(images)
        fooled = self.fooled | self._wrong_among(images, ~self.fooled)
        # A dropped image went on moving without a gradient, so its last iterate is not used.
        is_still_wrong = self._wrong_among(
            adversarial, fooled & ~(self.fooled & self.victim.until_fooled)
        )
        return torch.where((fooled & ~is_still_wrong).view(-1, 1, 1, 1), earlier, adversarial)

    def _wrong_among(self, images: Tensor, among: Tensor) -> Tensor:
        """Return a mask of the misclassified images, testing only those in the mask `among`."""
        if not len(rows := rows_where(among)):
            return among
        logits = self.victim.logits(images[rows])
        return among.index_copy(0, rows, is_wrong(logits, self._labels[rows]))

    def _judge(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return whether each answer is clearly wrong, and its margin."""
        margins = margins_of(logits, labels)
        return is_wrong(logits, labels) & (
            margins <= -self.victim.fast_copy.tie_margin / 2
        ), margins

    def _remember(self, images: Tensor, wrong: Tensor, margins: Tensor) -> None:
        if self.victim.draws > 1:
            return
        self._steps += 1
        # If fooled images are dropped, keep the first success. The result then does not depend on
        # the step at which an image is dropped.
        is_recorded = wrong & ~self.fooled if self.victim.until_fooled else wrong
        if tie_threshold := self.victim.fast_copy.tie_margin:
            is_closer = (margins <= tie_threshold) & (margins < self._closest_tie) & ~self.fooled
            self._closest_tie = torch.where(is_closer, margins, self._closest_tie)
            is_recorded = is_recorded | is_closer
        self.fooling = torch.where(is_recorded.view(-1, 1, 1, 1), images.detach(), self.fooling)
        self.fooled = self.fooled | wrong

    def _settle_ties(self) -> None:
        """Let the original model decide whether each recorded near tie is misclassified."""
        if not (self.victim.fast_copy.tie_margin and self._steps):
            return
        if len(rows := rows_where(self._closest_tie.isfinite() & ~self.fooled)):
            logits = self.victim.exact_logits(self.fooling[rows])
            self.fooled = self.fooled.index_copy(0, rows, is_wrong(logits, self._labels[rows]))


class EmbeddingDistance(SuccessTracker):
    """Replaces the loss by the squared distance of each embedding from the clean image's.

    The victim outputs embeddings in place of logits, so no iterate counts as a success.
    """

    def __init__(self, victim: Victim, images: Tensor) -> None:
        super().__init__(victim, images, torch.arange(len(images), device=images.device))
        self._clean = victim.logits(images)

    def loss_gradients(self, images: Tensor, loss: Loss = cross_entropy) -> tuple[Tensor, Tensor]:
        def distance(embeddings: Tensor, rows: Tensor, _target_classes: Tensor | None) -> Tensor:
            return (embeddings - self._clean[rows]).square().sum(1)

        return self.victim.loss_gradients(images, distance, self._labels)[1:]

    def worst_case(self, adversarial: Tensor, images: Tensor) -> Tensor:
        return adversarial

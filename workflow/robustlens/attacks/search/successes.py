"""Images under attack, with every success remembered."""

import torch
from torch import Tensor, nn

from robustlens.attacks.search.losses import Loss, cross_entropy, less_sure, margins_of
from robustlens.attacks.search.victim import Victim, is_time_to_look, is_wrong, rows_where


class Watched(nn.Module):
    """It takes one fixed set of images, in whatever form an attack has given them.

    An image is `fooled` once the victim's fast copy clearly errs on it. Until then its closest near
    tie is kept, which the model itself settles at the end. A random model's error on one form says
    little, so there nothing counts as a success.
    """

    def __init__(
        self, victim: Victim, images: Tensor, labels: Tensor, aims: Tensor | None = None
    ) -> None:
        super().__init__()
        self.victim, self._labels, self._aims = victim, labels, aims
        self.fooled = torch.zeros_like(labels, dtype=torch.bool)
        self.fooling = images  # for each image, its latest misclassified form or its closest tie
        self._closest_tie = images.new_full((len(images),), torch.inf)  # its margin
        self._searched: Tensor | None = None  # the rows that are left, once any have been dropped
        self._steps = 0

    @property
    def is_over(self) -> bool:
        return self._searched is not None and not len(self._searched)

    def forward(self, images: Tensor) -> Tensor:
        """For a user's own loop. These logits are never too sure to have a gradient."""
        logits = self.victim(images)
        self._remember(images, *self._judged(logits.detach(), self._labels))
        return less_sure(logits, self._labels)

    def slopes(self, images: Tensor, loss: Loss = cross_entropy) -> tuple[Tensor, Tensor]:
        """Each image's loss and its gradient. Both are zero for one that has been left."""
        if self.is_over:
            return images.new_zeros(len(images)), torch.zeros_like(images)
        rows = slice(None) if self._searched is None else self._searched
        labels, aims = self._labels[rows], None if self._aims is None else self._aims[rows]
        logits, losses, gradient = self.victim.slopes(images[rows], loss, labels, aims)
        wrong, margins = self._judged(logits, labels)
        if self._searched is not None:
            losses, wrong, margins = (
                values.new_zeros(len(images)).index_copy_(0, self._searched, values)
                for values in (losses, wrong, margins)
            )
            gradient = torch.zeros_like(images).index_copy_(0, self._searched, gradient)
        self._remember(images, wrong, margins)
        if self.victim.until_fooled and is_time_to_look(self._steps, images):
            left = rows_where(~self.fooled)
            self._searched = left if len(left) < len(images) else None
        return losses, gradient

    def fooling_or(self, others: Tensor) -> Tensor:
        """Return a misclassified form of each image that has one, and else its row of `others`."""
        self._settle_ties()
        return torch.where(self.fooled.view(-1, 1, 1, 1), self.fooling, others)

    def worst_case(self, found: Tensor, images: Tensor) -> Tensor:
        """`found`, unless that is classified correctly and an earlier or the clean form was not."""
        if self.victim.draws > 1:
            return found
        earlier = self.fooling_or(images)
        fooled = self.fooled | self._wrong_among(images, ~self.fooled)
        # An image that was left behind has drifted on without a gradient.
        kept = self._wrong_among(found, fooled & ~(self.fooled & self.victim.until_fooled))
        return torch.where((fooled & ~kept).view(-1, 1, 1, 1), earlier, found)

    def _wrong_among(self, images: Tensor, among: Tensor) -> Tensor:
        if not len(rows := rows_where(among)):
            return among
        logits = self.victim.logits(images[rows])
        return among.index_copy(0, rows, is_wrong(logits, self._labels[rows]))

    def _judged(self, logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return whether each answer is clearly wrong, and its margin."""
        margins = margins_of(logits, labels)
        return is_wrong(logits, labels) & (margins <= -self.victim.form.doubt / 2), margins

    def _remember(self, images: Tensor, wrong: Tensor, margins: Tensor) -> None:
        if self.victim.draws > 1:
            return
        self._steps += 1
        # The first success is kept where images are left, so it does not matter when that is.
        is_kept = wrong & ~self.fooled if self.victim.until_fooled else wrong
        if doubt := self.victim.form.doubt:
            is_closer = (margins <= doubt) & (margins < self._closest_tie) & ~self.fooled
            self._closest_tie = torch.where(is_closer, margins, self._closest_tie)
            is_kept = is_kept | is_closer
        self.fooling = torch.where(is_kept.view(-1, 1, 1, 1), images.detach(), self.fooling)
        self.fooled = self.fooled | wrong

    def _settle_ties(self) -> None:
        if not (self.victim.form.doubt and self._steps):
            return
        if len(rows := rows_where(self._closest_tie.isfinite() & ~self.fooled)):
            logits = self.victim.exact_logits(self.fooling[rows])
            self.fooled = self.fooled.index_copy(0, rows, is_wrong(logits, self._labels[rows]))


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

"""A classifier as an attack searches it, and several searches that share out its images."""

import math
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from robustlens.attacks.geometry import direction
from robustlens.attacks.losses import Loss, lead, margins_of, rivals_of
from robustlens.models.fast_forms import Form
from robustlens.runtime.footprint import footprint, room_on

Run = Callable[[Tensor], Tensor]  # from rows of a batch to the attacked images of those rows
RunOn = Callable[["Victim", Tensor], Tensor]  # the same, against the victim that it is given

LEAST_COSINE = 0.9  # between an image's gradients in bfloat16 and in float32
NEARLY_FOOLED = 0.2  # the share of its clean margin that such an image has left


class Victim(nn.Module):
    """Its `form` does the work, and the `model` itself settles every close call.

    A random model's answers and gradients are means over `draws`. With `until_fooled` only the
    accuracy is wanted, so that an attack may leave an image as soon as it has fooled it.
    """

    def __init__(
        self, model: nn.Module, form: Form | None = None, draws: int = 1, until_fooled: bool = False
    ) -> None:
        super().__init__()
        self.model, self.form, self.draws = model, form or Form(model), draws
        self.until_fooled = until_fooled and draws == 1
        self._most_images: int | None = None

    @classmethod
    def of(cls, model: nn.Module) -> "Victim":
        return model if isinstance(model, Victim) else cls(model)

    def forward(self, images: Tensor, settled: Tensor | bool = True) -> Tensor:
        """Where an image's answer need not be `settled`, the form's own stands."""
        if torch.is_grad_enabled() and len(images) > (size := self._piece(images)):
            # The backward pass runs each piece again, so that only one is ever held.
            again = partial(checkpoint, self._own_logits, use_reentrant=False)
            logits = torch.cat(list(map(again, images.split(size))))
        else:
            logits = self._own_logits(images)
        if not self.form.doubt:
            return logits
        first, second = logits.detach().topk(2).values.T
        (rows,) = torch.where((first - second <= self.form.doubt) & settled)
        if not len(rows):
            return logits
        with torch.no_grad():
            exact = self.model(images[rows])
        return logits.index_copy(0, rows, exact + (logits[rows] - logits[rows].detach()))

    def _own_logits(self, images: Tensor) -> Tensor:
        return cast(Tensor, self.form.network(images.clone()))  # Its first layer may work in place.

    def _piece(self, images: Tensor) -> int:
        """How many images' backward pass the device has room for."""
        if self._most_images is None:
            room, network = room_on(images.device), self.form.network
            each = footprint(network, network, images).whole if room < math.inf else 0
            self._most_images = max(int(room / each), 1) if each else sys.maxsize
        return self._most_images

    @torch.no_grad()
    def logits(self, images: Tensor, settled: Tensor | bool = True) -> Tensor:
        return _mean([self(images, settled) for _ in range(self.draws)])

    @torch.no_grad()
    def share_right(self, images: Tensor, labels: Tensor) -> Tensor:
        """By the model itself, over fresh draws. An output that is not finite is no success."""
        answers = (self.model(images.clone()) for _ in range(self.draws))
        return _mean([(~is_wrong(logits, labels)).float() for logits in answers])

    def slopes(
        self,
        images: Tensor,
        loss: Loss,
        labels: Tensor,
        aims: Tensor | None = None,
        settled: bool = True,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The logits, each image's loss, and its gradient."""
        if len(images) > (size := self._piece(images)):
            pieces = (slice(first, first + size) for first in range(0, len(images), size))
            found = (
                self.slopes(
                    images[rows], loss, labels[rows], aims if aims is None else aims[rows], settled
                )
                for rows in pieces
            )
            return cast(
                tuple[Tensor, Tensor, Tensor], tuple(map(torch.cat, zip(*found, strict=True)))
            )
        sums: list[Tensor] = []
        for _ in range(self.draws):
            with torch.enable_grad():
                variable = images.detach().requires_grad_()
                losses = loss(logits := self(variable, settled), labels, aims)
                (gradient,) = torch.autograd.grad(losses.sum(), variable, materialize_grads=True)
            drawn = [logits.detach(), losses.detach(), gradient.nan_to_num(0, 0, 0)]
            sums = list(map(torch.add, sums, drawn)) if sums else drawn
        means = sums if self.draws == 1 else [one / self.draws for one in sums]
        return cast(tuple[Tensor, Tensor, Tensor], tuple(means))

    @property
    def plain(self) -> "Victim":
        """The same, with the model itself in place of its form."""
        return Victim(self.model, None, self.draws, self.until_fooled)

    def confirmed(
        self, search: RunOn, images: Tensor, labels: Tensor, at_boundary: bool = False
    ) -> Tensor:
        """Run `search`, and repeat it on the model itself wherever the form may have weakened it.

        That is where an image withstood, and the form is not shown to be harmless on it. A search
        `at_boundary` compares nearly equal logits, so rounding costs it the last of its way.
        """
        found = search(self, everything := torch.arange(len(images), device=images.device))
        if not self.form.doubt:
            return found
        with torch.no_grad():
            logits = self.model(found.clone())
        if not len(rows := everything[~is_wrong(logits, labels)]):
            return found
        is_doubted = self.misleads(found[rows], labels[rows], logits[rows])
        if self.form.rounds:
            margins = margins_of(logits[rows], labels[rows])
            is_doubted |= margins <= self.form.doubt / 2
            if at_boundary:
                clean = margins_of(self.logits(images[rows]), labels[rows])
                found_nothing = (found[rows] == images[rows]).flatten(1).all(1)
                is_doubted |= (margins <= NEARLY_FOOLED * clean) | found_nothing
        if len(rows := rows[is_doubted]):
            found = found.index_copy(0, rows, search(self.plain, rows))
        return found

    @torch.no_grad()
    def misleads(self, images: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
        """For each image, whether the form's logits or gradient are far from the model's own."""
        if not self.form.rounds:
            return ~((self._own_logits(images) - logits).abs().amax(1) <= 3 * self.form.doubt)
        rivals = rivals_of(logits, labels, 1)[:, 0]
        (own, _, gradient), (_, _, exact) = (
            victim.slopes(images, lead, labels, rivals, False) for victim in (self, self.plain)
        )
        cosines = (direction(gradient) * direction(exact)).flatten(1).sum(1)
        return ~(((own - logits).abs().amax(1) <= 3 * self.form.doubt) & (cosines >= LEAST_COSINE))


def is_wrong(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) != labels) & logits.isfinite().all(1)


def in_turn(
    victim: Victim, images: Tensor, labels: Tensor, runs: Iterable[Run], rows: Tensor | None = None
) -> Tensor:
    """Each run gets those of `rows` that withstood all before it.

    An image keeps what the first run made of it, unless a later one does better.
    """
    rows = torch.arange(len(images), device=images.device) if rows is None else rows
    result, least = images.clone(), torch.full((len(images),), torch.inf, device=images.device)
    for run in runs:
        if not len(rows):
            break
        shares = victim.share_right(found := run(rows), labels[rows])
        is_better = shares < least[rows]
        result[rows[is_better]], least[rows[is_better]] = found[is_better], shares[is_better]
        rows = rows[shares > 0]
    return result


def _mean(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.stack(tensors).mean(0)

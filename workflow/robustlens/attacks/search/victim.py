"""A classifier as an attack searches it: a fast copy steers, and the model gives the verdicts."""

from collections.abc import Callable
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from robustlens.attacks.search.geometry import direction
from robustlens.attacks.search.losses import Loss, lead, margins_of, rivals_of
from robustlens.models.fast_copies.choosing import FastCopy
from robustlens.runtime.hardware.passes import Passes

# From a victim and some rows of a batch to the attacked images of those rows.
SearchOn = Callable[["Victim", Tensor | slice], Tensor]

LEAST_COSINE = 0.9  # between an image's gradients in bfloat16 and in float32
NEARLY_FOOLED = 0.2  # the share of its clean margin that such an image has left
# A GPU idles while the host finds out which images are fooled. Most fall within a few steps.
FIRST_LOOK, STEPS_BETWEEN_LOOKS = 2, 10


class Victim(nn.Module):
    """Its `form` does the work, and the `model` itself settles every close call.

    A random model's answers and gradients are means over `draws`. With `until_fooled` only the
    accuracy is wanted, so that an attack may leave an image as soon as it has fooled it.
    """

    def __init__(
        self,
        model: nn.Module,
        form: FastCopy | None = None,
        draws: int = 1,
        until_fooled: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.form, self.draws = model, form or FastCopy(model), draws
        self.until_fooled = until_fooled and draws == 1
        self.passes = self.form.passes or Passes(model, keeps_batches=True)

    @classmethod
    def of(cls, model: nn.Module) -> "Victim":
        return model if isinstance(model, Victim) else cls(model)

    @property
    def plain(self) -> "Victim":
        """The same, with the model itself in place of its form."""
        form = FastCopy(self.model, passes=self.passes)
        return Victim(self.model, form, self.draws, self.until_fooled)

    def forward(self, images: Tensor, settled: bool = True) -> Tensor:
        """Return the form's logits. If `settled`, near ties are recomputed with the model."""
        network = self.form.network
        if not torch.is_grad_enabled():
            key = (id(network),) if self.form.replays else None
            (logits,) = self.passes.map(partial(_logits, network), images, key=key)
        elif len(images) > (size := self.passes.most_held(images)):
            # The backward pass runs each piece again, so that only one is ever held.
            again = partial(checkpoint, _logits, network, use_reentrant=False)
            logits = torch.cat([again(piece)[0] for piece in images.split(size)])
        else:
            (logits,) = _logits(network, images)
        return self._settled(images, logits) if settled else logits

    @torch.no_grad()
    def logits(self, images: Tensor, settled: bool = True) -> Tensor:
        return _mean([self(images, settled) for _ in range(self.draws)])

    @torch.no_grad()
    def exact_logits(self, images: Tensor) -> Tensor:
        """Return the model's own logits, in a single draw."""
        return self.passes.map(partial(_logits, self.model), images)[0]

    def share_right(self, images: Tensor, labels: Tensor) -> Tensor:
        """By the model itself, over fresh draws. An output that is not finite is no success."""
        answers = (self.exact_logits(images) for _ in range(self.draws))
        return _mean([(~is_wrong(logits, labels)).float() for logits in answers])

    def slopes(
        self,
        images: Tensor,
        loss: Loss,
        labels: Tensor,
        aims: Tensor | None = None,
        settled: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits, each image's loss, and its gradient.

        Unless near ties are to be `settled`, this never waits for the device.
        """
        network, rows = self.form.network, (images, labels, *([] if aims is None else [aims]))
        key = (id(network), loss, aims is None) if self.form.replays else None
        sums: tuple[Tensor, ...] = ()
        for _ in range(self.draws):
            drawn = self.passes.map(partial(_slopes, network, loss), *rows, key=key)
            sums = tuple(map(torch.add, sums, drawn)) if sums else drawn
        logits, losses, gradient = sums if self.draws == 1 else (part / self.draws for part in sums)
        if settled and self.form.doubt:
            losses = loss(logits := self._settled(images, logits), labels, aims)
        return logits, losses, gradient

    def confirmed(
        self, search: SearchOn, images: Tensor, labels: Tensor, at_boundary: bool = False
    ) -> Tensor:
        """Run `search`, and repeat it on the model itself wherever the form may have weakened it.

        That is where an image withstood, and the form is not shown to be harmless on it. A search
        `at_boundary` compares nearly equal logits, so rounding costs it the last of its way.
        """
        found = search(self, slice(None))
        if not self.form.doubt:
            return found
        logits = self.exact_logits(found)
        if not len(rows := rows_where(~is_wrong(logits, labels))):
            return found
        is_doubted = self.misleads(found[rows], labels[rows], logits[rows])
        if self.form.rounds:
            margins = margins_of(logits[rows], labels[rows])
            is_doubted |= margins <= self.form.doubt / 2
            if at_boundary:
                clean = margins_of(self.logits(images[rows], settled=False), labels[rows])
                found_nothing = (found[rows] == images[rows]).flatten(1).all(1)
                is_doubted |= (margins <= NEARLY_FOOLED * clean) | found_nothing
        if len(rows := rows[is_doubted]):
            found = found.index_copy(0, rows, search(self.plain, rows))
        return found

    @torch.no_grad()
    def misleads(self, images: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
        """Find the images at which the form is far from the model, or is fooled while that is not.

        `logits` are the model's own, and answer correctly.
        """
        if self.form.rounds:
            rivals = rivals_of(logits, labels, 1)[:, 0]
            (own, _, gradient), (_, _, exact) = (
                victim.slopes(images, lead, labels, rivals) for victim in (self, self.plain)
            )
            cosines = (direction(gradient) * direction(exact)).flatten(1).sum(1)
            is_aligned: Tensor | bool = cosines >= LEAST_COSINE
        else:
            own, is_aligned = self.logits(images, settled=False), True
        is_close = (own - logits).abs().amax(1) <= 3 * self.form.doubt
        return ~(is_close & is_aligned) | is_wrong(own, labels)

    def _settled(self, images: Tensor, logits: Tensor) -> Tensor:
        if not self.form.doubt:
            return logits
        first, second = logits.detach().topk(2).values.T
        if not len(rows := rows_where(first - second <= self.form.doubt)):
            return logits
        exact = self.exact_logits(images[rows].detach())
        return logits.index_copy(0, rows, exact + (logits[rows] - logits[rows].detach()))


def is_wrong(logits: Tensor, labels: Tensor) -> Tensor:
    return (logits.argmax(1) != labels) & logits.isfinite().all(1)


def rows_where(condition: Tensor) -> Tensor:
    """Return the positions at which `condition` holds. The host waits for the device here."""
    return condition.nonzero()[:, 0]


def is_time_to_look(steps: int, images: Tensor) -> bool:
    """Whether a search should drop its fooled images after `steps`. That costs a CPU nothing."""
    return not images.is_cuda or steps % STEPS_BETWEEN_LOOKS == FIRST_LOOK


def _logits(network: nn.Module, images: Tensor) -> tuple[Tensor]:
    return (cast(Tensor, network(images.clone())),)  # Its first layer may work in place.


def _slopes(
    network: nn.Module, loss: Loss, images: Tensor, labels: Tensor, aims: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    with torch.enable_grad():
        variable = images.detach().requires_grad_()
        losses = loss(logits := _logits(network, variable)[0], labels, aims)
        (gradient,) = torch.autograd.grad(losses.sum(), variable, materialize_grads=True)
    return logits.detach(), losses.detach(), gradient.nan_to_num(0, 0, 0)


def _mean(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.stack(tensors).mean(0)

"""Wraps the model under attack: a fast copy guides the search, and the model judges the result."""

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

# Maps a victim and some rows of a batch to the attacked images of those rows.
SearchOn = Callable[["Victim", Tensor | slice], Tensor]

LEAST_COSINE = 0.9  # between an image's gradients in bfloat16 and in float32
NEARLY_FOOLED = 0.2  # An image is nearly fooled if at most this share of its margin is left.
# A GPU idles while the host finds out which images are fooled, so the host checks rarely. The first
# check comes early, because most images are fooled within a few steps.
FIRST_LOOK, STEPS_BETWEEN_LOOKS = 2, 10


class Victim(nn.Module):
    """A `Victim` is a classifier under attack, together with the fast copy that the attack uses.

    The `fast_copy` computes the logits and gradients, and the original `model` decides every
    near tie. For a random model, logits and gradients are means over `draws` passes. `until_fooled`
    says that only the accuracy is wanted, so an attack may drop an image as soon as it is
    misclassified.
    """

    def __init__(
        self,
        model: nn.Module,
        fast_copy: FastCopy | None = None,
        draws: int = 1,
        until_fooled: bool = False,
    ) -> None:
        super().__init__()
        self.model, self.fast_copy, self.draws = model, fast_copy or FastCopy(model), draws
        self.until_fooled = until_fooled and draws == 1
        self.passes = self.fast_copy.passes or Passes(model, keeps_batches=True)

    @classmethod
    def of(cls, model: nn.Module) -> "Victim":
        """Wrap `model` as a victim, unless it is a victim already."""
        return model if isinstance(model, Victim) else cls(model)

    @property
    def plain(self) -> "Victim":
        """The same victim, with the original model in place of the fast copy."""
        fast_copy = FastCopy(self.model, passes=self.passes)
        return Victim(self.model, fast_copy, self.draws, self.until_fooled)

    def forward(self, images: Tensor, settled: bool = True) -> Tensor:
        """Return the fast copy's logits. If `settled`, near ties are recomputed with the model."""
        network = self.fast_copy.network
        if not torch.is_grad_enabled():
            key = (id(network),) if self.fast_copy.is_replayable else None
            (logits,) = self.passes.map(partial(_logits, network), images, key=key)
        elif len(images) > (size := self.passes.most_awaiting_backward(images)):
            # The backward pass recomputes each piece, so only one piece is in memory at a time.
            checkpointed = partial(checkpoint, _logits, network, use_reentrant=False)
            logits = torch.cat([checkpointed(piece)[0] for piece in images.split(size)])
        else:
            (logits,) = _logits(network, images)
        return self._settle_ties(images, logits) if settled else logits

    @torch.no_grad()
    def logits(self, images: Tensor, settled: bool = True) -> Tensor:
        """Return the logits of `forward`, averaged over the draws and without a gradient."""
        return _mean([self(images, settled) for _ in range(self.draws)])

    @torch.no_grad()
    def exact_logits(self, images: Tensor) -> Tensor:
        """Return the original model's logits, from a single draw."""
        return self.passes.map(partial(_logits, self.model), images)[0]

    def share_correct(self, images: Tensor, labels: Tensor) -> Tensor:
        """Return, for each image, the share of fresh draws in which the original model is correct.

        An output that is not finite counts as correct, because it is no success of the attack.
        """
        answers = (self.exact_logits(images) for _ in range(self.draws))
        return _mean([(~is_wrong(logits, labels)).float() for logits in answers])

    def loss_gradients(
        self,
        images: Tensor,
        loss: Loss,
        labels: Tensor,
        target_classes: Tensor | None = None,
        settled: bool = False,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the logits, each image's loss, and the loss's gradient with respect to the image.

        If `settled`, the logits and losses of near ties are recomputed with the original model.
        Otherwise this method never waits for the device.
        """
        network, rows = (
            self.fast_copy.network,
            (images, labels, *([] if target_classes is None else [target_classes])),
        )
        key = (id(network), loss, target_classes is None) if self.fast_copy.is_replayable else None
        sums: tuple[Tensor, ...] = ()
        for _ in range(self.draws):
            outputs = self.passes.map(partial(_forward_and_backward, network, loss), *rows, key=key)
            sums = tuple(map(torch.add, sums, outputs)) if sums else outputs
        logits, losses, gradient = sums if self.draws == 1 else (part / self.draws for part in sums)
        if settled and self.fast_copy.tie_margin:
            losses = loss(logits := self._settle_ties(images, logits), labels, target_classes)
        return logits, losses, gradient

    def confirmed(
        self, search: SearchOn, images: Tensor, labels: Tensor, at_boundary: bool = False
    ) -> Tensor:
        """Run `search`, and repeat it on the model where the fast copy may have weakened it.

        The search is repeated for each image that withstood it, unless the fast copy is shown to be
        reliable at that image. Pass `at_boundary` for a search that compares nearly equal logits,
        which bfloat16 can stop just short of the boundary. Such a search is also repeated for
        images that were nearly fooled or did not move at all.
        """
        adversarial = search(self, slice(None))
        if not self.fast_copy.tie_margin:
            return adversarial
        logits = self.exact_logits(adversarial)
        if not len(rows := rows_where(~is_wrong(logits, labels))):
            return adversarial
        needs_repeat = self.misleads(adversarial[rows], labels[rows], logits[rows])
        if self.fast_copy.uses_bfloat16:
            margins = margins_of(logits[rows], labels[rows])
            needs_repeat |= margins <= self.fast_copy.tie_margin / 2
            if at_boundary:
                clean_margins = margins_of(self.logits(images[rows], settled=False), labels[rows])
                is_unchanged = (adversarial[rows] == images[rows]).flatten(1).all(1)
                needs_repeat |= (margins <= NEARLY_FOOLED * clean_margins) | is_unchanged
        if len(rows := rows[needs_repeat]):
            adversarial = adversarial.index_copy(0, rows, search(self.plain, rows))
        return adversarial

    @torch.no_grad()
    def misleads(self, images: Tensor, labels: Tensor, logits: Tensor) -> Tensor:
        """Return a mask of the images at which the fast copy is unreliable.

        The copy is unreliable if its logits are far from the model's, or if it misclassifies the
        image. A copy in bfloat16 is also unreliable if its gradient points another way. `logits`
        are the original model's, and must classify the images correctly.
        """
        if self.fast_copy.uses_bfloat16:
            rivals = rivals_of(logits, labels, 1)[:, 0]
            (copy_logits, _, gradient), (_, _, exact_gradient) = (
                victim.loss_gradients(images, lead, labels, rivals) for victim in (self, self.plain)
            )
            cosines = (direction(gradient) * direction(exact_gradient)).flatten(1).sum(1)
            is_aligned: Tensor | bool = cosines >= LEAST_COSINE
        else:
            copy_logits, is_aligned = self.logits(images, settled=False), True
        is_close = (copy_logits - logits).abs().amax(1) <= 3 * self.fast_copy.tie_margin
        return ~(is_close & is_aligned) | is_wrong(copy_logits, labels)

    def _settle_ties(self, images: Tensor, logits: Tensor) -> Tensor:
        """Give near ties the original model's logits, while keeping the fast copy's gradient."""
        if not self.fast_copy.tie_margin:
            return logits
        first, second = logits.detach().topk(2).values.T
        if not len(rows := rows_where(first - second <= self.fast_copy.tie_margin)):
            return logits
        exact = self.exact_logits(images[rows].detach())
        return logits.index_copy(0, rows, exact + (logits[rows] - logits[rows].detach()))


def is_wrong(logits: Tensor, labels: Tensor) -> Tensor:
    """Return a mask of the misclassified images. Non-finite logits do not count as wrong."""
    return (logits.argmax(1) != labels) & logits.isfinite().all(1)


def rows_where(condition: Tensor) -> Tensor:
    """Return the positions at which `condition` holds. The host waits for the device here."""
    return condition.nonzero()[:, 0]


def should_drop_fooled(steps: int, images: Tensor) -> bool:
    """Return whether a search should drop its fooled images after this many `steps`.

    On a CPU the check costs nothing, so it is made after every step.
    """
    return not images.is_cuda or steps % STEPS_BETWEEN_LOOKS == FIRST_LOOK


def _logits(network: nn.Module, images: Tensor) -> tuple[Tensor]:
    # The images are cloned because the network's first layer may work in place.
    return (cast(Tensor, network(images.clone())),)


def _forward_and_backward(
    network: nn.Module,
    loss: Loss,
    images: Tensor,
    labels: Tensor,
    target_classes: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    with torch.enable_grad():
        variable = images.detach().requires_grad_()
        losses = loss(logits := _logits(network, variable)[0], labels, target_classes)
        (gradient,) = torch.autograd.grad(losses.sum(), variable, materialize_grads=True)
    return logits.detach(), losses.detach(), gradient.nan_to_num(0, 0, 0)


def _mean(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.stack(tensors).mean(0)

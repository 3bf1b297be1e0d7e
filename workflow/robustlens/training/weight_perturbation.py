"""Applies adversarial weight perturbation (AWP, Wu et al. 2020) around any loss."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, nn

from robustlens.runtime.modes import keeping_buffers
from robustlens.training.attacking import Search
from robustlens.training.batches.epochs import Batch
from robustlens.training.objectives import BatchLoss
from robustlens.training.step.processes import Processes


@contextmanager
def perturbed_weights(
    network: nn.Module, batch_loss: BatchLoss, batch: Batch, share: float, processes: Processes
) -> Iterator[None]:
    """Move each convolution's and linear layer's weight up the loss, by `share` of its norm.

    Within this context, the loss reuses the adversarial images that were found before the move. The
    perturbation is subtracted on exit, so an optimiser step that was taken within it remains.
    """
    adversarial: list[Tensor] = []
    buffers = list(network.buffers())
    saved_buffers = [buffer.clone() for buffer in buffers]

    def remember(find: Search) -> Tensor:
        adversarial.append(find())
        saved_buffers[:] = [buffer.clone() for buffer in buffers]
        return adversarial[-1]

    # The loss is called twice in a step, and only the second call may change the loss's state.
    with batch_loss.searching_with(remember), keeping_buffers(batch_loss.module):
        loss = batch_loss(batch).loss
    weights = [
        weight for weight in network.parameters() if weight.ndim > 1 and weight.requires_grad
    ]
    local_gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    gradients = cast(list[Tensor], processes.mean_gradients(weights, local_gradients, batch.share))
    with torch.no_grad():
        for buffer, value in zip(buffers, saved_buffers, strict=True):
            buffer.copy_(value)  # The authors take this gradient on a copy of the network.
        moves = [
            share * weight.norm() / (gradient.norm() + 1e-20) * gradient
            for weight, gradient in zip(weights, gradients, strict=True)
        ]
        torch._foreach_add_(list[Tensor](weights), moves)
    with batch_loss.searching_with(lambda _: adversarial.pop(0)):
        yield
    with torch.no_grad():
        torch._foreach_sub_(list[Tensor](weights), moves)

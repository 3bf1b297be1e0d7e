"""Adversarial weight perturbation (Wu et al. 2020), around any loss."""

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
    """Each convolution's and linear layer's weight moves up the loss, by `share` of its norm.

    Inside, the loss gets the adversarial images that were found before that move. What was added
    is taken away afterwards, so a step that the optimiser made inside remains.
    """
    found: list[Tensor] = []
    buffers = list(network.buffers())
    kept = [buffer.clone() for buffer in buffers]

    def remember(find: Search) -> Tensor:
        found.append(find())
        kept[:] = [buffer.clone() for buffer in buffers]
        return found[-1]

    # The loss is called twice in a step, and only the second call may change its state.
    with batch_loss.searching_with(remember), keeping_buffers(batch_loss.module):
        loss = batch_loss(batch).loss
    weights = [one for one in network.parameters() if one.ndim > 1 and one.requires_grad]
    own = torch.autograd.grad(loss, weights, materialize_grads=True)
    slopes = cast(list[Tensor], processes.mean_gradients(weights, own, batch.share))
    with torch.no_grad():
        for buffer, value in zip(buffers, kept, strict=True):
            buffer.copy_(value)  # The authors take this gradient on a copy of the network.
        moves = [
            share * weight.norm() / (slope.norm() + 1e-20) * slope
            for weight, slope in zip(weights, slopes, strict=True)
        ]
        torch._foreach_add_(list[Tensor](weights), moves)
    with batch_loss.searching_with(lambda _: found.pop(0)):
        yield
    with torch.no_grad():
        torch._foreach_sub_(list[Tensor](weights), moves)

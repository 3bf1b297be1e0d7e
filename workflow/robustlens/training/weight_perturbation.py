"""Adversarial weight perturbation (Wu et al. 2020), around any loss."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from robustlens.training.objectives import BatchLoss, Search


@contextmanager
def perturbed_weights(
    network: nn.Module, batch_loss: BatchLoss, images: Tensor, labels: Tensor, share: float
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

    with batch_loss.searching_with(remember):
        loss, _ = batch_loss(images, labels)
    weights = [one for one in network.parameters() if one.ndim > 1 and one.requires_grad]
    slopes = torch.autograd.grad(loss, weights, materialize_grads=True)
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

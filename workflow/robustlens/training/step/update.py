"""Updates the weights once: computes a batch's loss, averages its gradients, and takes a step."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn

from robustlens.runtime.hardware.replay import Replayed
from robustlens.training.batches.epochs import Batch
from robustlens.training.objectives import BatchLoss, LossTerms
from robustlens.training.optimisers import Optimiser
from robustlens.training.step.processes import Processes
from robustlens.training.weight_perturbation import perturbed_weights


class Totals:
    """Sums the logged values over an epoch. The sums stay on the device until the epoch ends."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._sums: dict[str, Tensor] = {}  # Each holds a sum over images and an image count.

    def add(self, scores: LossTerms, batch: Batch) -> None:
        """Add a batch's loss, accuracy and further terms, weighted by its number of images."""
        accuracy: Tensor | float = math.nan
        if scores.logits is not None:
            labels = batch.labels.argmax(1) if batch.labels.ndim == 2 else batch.labels
            accuracy = 100 * (scores.logits.argmax(1) == labels).float().mean()
        values = {"train_loss": scores.loss.detach(), "train_accuracy": accuracy, **scores.terms}
        images = len(batch.labels) if batch.share else 0
        for name, value in values.items():
            if name not in self._sums:
                self._sums[name] = torch.zeros(2, device=self._device)
            self._sums[name][0] += images * value
            self._sums[name][1] += images

    def take_means(self, processes: Processes) -> dict[str, float]:
        """Return the means over all processes' images, and start again from zero."""
        by_process = processes.gathered({name: sums.tolist() for name, sums in self._sums.items()})
        for sums in self._sums.values():
            sums.zero_()
        means = {}
        for name in dict.fromkeys(name for sums in by_process for name in sums):
            total, images = map(
                sum, zip(*(sums.get(name, (0, 0)) for sums in by_process), strict=True)
            )
            if images:
                means[name] = total / images
        return means


class Step:
    """A `Step` is called with a batch, and updates the `weights` of the network and the loss."""

    def __init__(
        self,
        loss: BatchLoss,
        network: nn.Module,
        weights: Mapping[str, Tensor],
        optimiser: Optimiser,
        totals: Totals,
        processes: Processes,
        weight_perturbation: float = 0.0,
    ) -> None:
        self.loss, self._network, self._weights = loss, network, weights
        self._optimiser, self._totals, self._processes = optimiser, totals, processes
        self._weight_perturbation = weight_perturbation

    def __call__(self, batch: Batch) -> None:
        share = self._weight_perturbation
        with (
            perturbed_weights(self._network, self.loss, batch, share, self._processes)
            if share
            else nullcontext()
        ):
            scores = self.loss(batch)
            trained = {
                name: weight for name, weight in self._weights.items() if weight.requires_grad
            }
            weights = list(trained.values())
            local_gradients = torch.autograd.grad(scores.loss, weights, allow_unused=True)
            gradients = self._processes.mean_gradients(weights, local_gradients, batch.share)
            # As in torch's optimisers, a weight that the loss did not use is not even decayed.
            pairs = zip(trained, gradients, strict=True)
            self._optimiser.step({name: value for name, value in pairs if value is not None})
        self._totals.add(scores, batch)


class ReplayedStep:
    """Replays a `Step` from a CUDA graph.

    A graph always reads the same tensors, so each batch is first copied into them.
    """

    def __init__(self, step: Step) -> None:
        # The lambda must not refer to `self`, so that dropping this object frees the graph at once.
        self._inputs: list[Batch] = []
        inputs = self._inputs
        self._replayed = Replayed(lambda: step(inputs[0]))

    def __call__(self, batch: Batch) -> None:
        tensors = {name: value for name, value in vars(batch).items() if isinstance(value, Tensor)}
        if not self._inputs:
            copies = {name: tensor.clone() for name, tensor in tensors.items()}
            self._inputs.append(replace(batch, **copies))  # type: ignore[arg-type]
        for name, tensor in tensors.items():
            getattr(self._inputs[0], name).copy_(tensor)
        self._replayed()

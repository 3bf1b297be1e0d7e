"""The paper's mask and its controls, for one network and one set of images."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from robustlens.bottleneck import controls
from robustlens.bottleneck.distillation import Distilled, distill
from robustlens.bottleneck.split import Split
from robustlens.runtime.reading.classifier import count_classes


@dataclass(frozen=True)
class Mask:
    robust: Tensor  # bool (N, C)
    sigma: Tensor | None = None  # if it was fitted to these very images
    target: Tensor | None = None  # the labels that it was fitted to, if they are not the true ones
    valid: Tensor | None = None  # the images for which it exists, if not all


@dataclass(frozen=True)
class Masks:
    """Each public method is one mask. `training` gives images and labels for the vote."""

    split: Split
    images: Tensor
    clean_images: Tensor
    labels: Tensor
    beta: float
    steps: int
    training: Callable[[], tuple[Tensor, Tensor]] = field(repr=False)

    @cached_property
    def fitted(self) -> Distilled:
        return self._fit(self.images, self.labels)

    def true_label(self) -> Mask:
        return Mask(self.fitted.robust, self.fitted.sigma)

    def wrong_label(self) -> Mask:
        generator = torch.Generator().manual_seed(0)
        classes = count_classes(self.split.network, self.images)
        return self._for(controls.wrong_labels(self.labels, classes, generator))

    def predicted_label(self) -> Mask:
        """The only fitted mask that a defence could use."""
        return self._for(self.fitted.prediction)

    def other_seed(self) -> Mask:
        again = self._fit(self.images, self.labels, seed=1)
        return Mask(again.robust, again.sigma)

    def random(self) -> Mask:
        scores = torch.rand(self.fitted.robust.shape, generator=torch.Generator().manual_seed(0))
        return Mask(controls.highest(scores, self.fitted.robust.sum(1)))

    def largest_weights(self) -> Mask:
        """The channels that vote most for the true class: the label, and no bottleneck at all."""
        return Mask(controls.highest(self._classifier[self.labels], self.fitted.robust.sum(1)))

    def clean_image(self) -> Mask:
        return Mask(self._fit(self.clean_images, self.labels).robust)

    def classmate(self) -> Mask:
        borrowed, valid = controls.from_a_classmate(self.fitted.robust, self.labels)
        return Mask(borrowed, valid=valid)

    def training_vote(self) -> Mask:
        return Mask(controls.voted(self._fit(*self.training()).robust).repeat(len(self.labels), 1))

    @property
    def _classifier(self) -> Tensor:
        return [one for one in self.split.network.parameters() if one.ndim == 2][-1].detach().cpu()

    def _for(self, targets: Tensor) -> Mask:
        fitted = self._fit(self.images, targets)
        return Mask(fitted.robust, fitted.sigma, targets)

    def _fit(self, images: Tensor, labels: Tensor, seed: int = 0) -> Distilled:
        network, layer = self.split.network, self.split.layer
        return distill(network, layer, images, labels, self.beta, seed, steps=self.steps)

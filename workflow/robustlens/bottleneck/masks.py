"""Builds the paper's mask of robust channels and its controls, for one network and its images."""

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
    """A `Mask` says which channels count as robust for each image."""

    robust: Tensor  # bool (N, C)
    sigma: Tensor | None = None  # the fitted noise, if the mask was fitted to these same images
    target: Tensor | None = None  # the labels that the mask was fitted to, if not the true labels
    valid: Tensor | None = None  # which images have a mask, if not all of them do


@dataclass(frozen=True)
class Masks:
    """Builds every kind of mask for one set of images. Each public method returns one kind.

    `training` returns the training images and labels that `training_vote` uses.
    """

    split: Split
    images: Tensor
    clean_images: Tensor
    labels: Tensor
    beta: float
    steps: int
    training: Callable[[], tuple[Tensor, Tensor]] = field(repr=False)

    @cached_property
    def fitted(self) -> Distilled:
        """The distillation of the images with their true labels."""
        return self._fit(self.images, self.labels)

    def true_label(self) -> Mask:
        """Return the paper's mask, which is fitted to each image's true label."""
        return Mask(self.fitted.robust, self.fitted.sigma)

    def wrong_label(self) -> Mask:
        """Return the mask that is fitted to a random wrong label."""
        generator = torch.Generator().manual_seed(0)
        classes = count_classes(self.split.network, self.images)
        return self._fitted_to(controls.wrong_labels(self.labels, classes, generator))

    def predicted_label(self) -> Mask:
        """Return the mask that is fitted to the network's own prediction.

        It is the only mask fitted to the image that a defence could use, since it needs no label.
        """
        return self._fitted_to(self.fitted.prediction)

    def other_seed(self) -> Mask:
        """Return the paper's mask, fitted again with a different seed for the noise."""
        refitted = self._fit(self.images, self.labels, seed=1)
        return Mask(refitted.robust, refitted.sigma)

    def random(self) -> Mask:
        """Return a mask of random channels, as many for each image as the paper's mask has."""
        scores = torch.rand(self.fitted.robust.shape, generator=torch.Generator().manual_seed(0))
        return Mask(controls.highest(scores, self.fitted.robust.sum(1)))

    def largest_weights(self) -> Mask:
        """Return a mask of the channels with the largest classifier weights for the true class.

        It has the size of the paper's mask. The label alone chooses its channels, with no
        bottleneck.
        """
        return Mask(
            controls.highest(self._classifier_weights[self.labels], self.fitted.robust.sum(1))
        )

    def clean_image(self) -> Mask:
        """Return the mask that is fitted to the clean version of each image."""
        return Mask(self._fit(self.clean_images, self.labels).robust)

    def classmate(self) -> Mask:
        """Return for each image the paper's mask of another image of the same class."""
        borrowed, valid = controls.from_a_classmate(self.fitted.robust, self.labels)
        return Mask(borrowed, valid=valid)

    def training_vote(self) -> Mask:
        """Return one mask for all images: the channels most often robust in training images."""
        return Mask(controls.voted(self._fit(*self.training()).robust).repeat(len(self.labels), 1))

    @property
    def _classifier_weights(self) -> Tensor:
        """The weights (classes, C) of the network's last linear layer."""
        return (
            [weight for weight in self.split.network.parameters() if weight.ndim == 2][-1]
            .detach()
            .cpu()
        )

    def _fitted_to(self, targets: Tensor) -> Mask:
        fitted = self._fit(self.images, targets)
        return Mask(fitted.robust, fitted.sigma, targets)

    def _fit(self, images: Tensor, labels: Tensor, seed: int = 0) -> Distilled:
        network, layer = self.split.network, self.split.layer
        return distill(network, layer, images, labels, self.beta, seed, steps=self.steps)

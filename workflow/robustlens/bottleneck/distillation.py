"""Implements Algorithm 1 of Kim et al. 2021 for a batch, fitting each image independently."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from robustlens.bottleneck import BATCH_SIZE, BETA, STEPS
from robustlens.bottleneck.split import Head, Split
from robustlens.errors import RobustlensError
from robustlens.models.networks.layers import PooledHead
from robustlens.runtime.modes import constant_weights
from robustlens.runtime.reading.checks import check_not_random
from robustlens.runtime.reading.classifier import classifying

LEARNING_RATE = 0.1
TINY = 1e-10  # keeps the divergence finite for a channel without variance


@dataclass(frozen=True)
class Distilled:
    """Holds the result of a distillation, as CPU tensors of shape (N, C) or (N,).

    The mask `robust` was fitted to the labels, and so reveals them.
    """

    robust: Tensor  # bool
    sigma: Tensor  # the standard deviation of the noise that each channel tolerates
    variance: Tensor  # of each channel over its positions
    prediction: Tensor
    robust_prediction: Tensor  # with the non-robust channels set to zero
    non_robust_prediction: Tensor


def distill(
    model: nn.Module,
    layer: str | None,
    images: Tensor,
    labels: Tensor,
    beta: float = BETA,
    seed: int = 0,
    shared_threshold: bool = False,
    *,
    steps: int = STEPS,
    batch_size: int = BATCH_SIZE,
) -> Distilled:
    """Split the channels of `layer` into robust and non-robust channels, for each image.

    This is the core of `robustlens.distill`, whose docstring explains the arguments.
    """
    if not (beta >= 0 and steps >= 1 and batch_size >= 1):
        raise RobustlensError("beta must be at least 0, and steps and batch_size at least 1.")
    split, parts = Split.at(model, layer), []
    for rows in (slice(first, first + batch_size) for first in range(0, len(images), batch_size)):
        with (
            classifying(model, images[rows], labels[rows]) as task,
            constant_weights(model),
            torch.no_grad(),
        ):
            batch, targets = task.images, task.labels
            check_not_random(model, batch)
            features, logits = split.run(batch)
            if not features.isfinite().all():
                raise RobustlensError(f"Layer '{split.layer}' is not finite. Check the weights.")
            head, variance = split.head(batch), features.var((2, 3))
            noise = noise_for(batch, features.shape[1], steps, seed)
            sigma = fit_sigma(features, head, targets, beta, noise)
            threshold = variance.max() if shared_threshold else variance.amax(1, keepdim=True)
            robust = sigma**2 > threshold
            predictions = (predict_from(features, mask, head) for mask in (robust, ~robust))
            parts.append(
                [part.cpu() for part in (robust, sigma, variance, logits.argmax(1), *predictions)]
            )
    return Distilled(*map(torch.cat, zip(*parts, strict=True)))


def fit_sigma(features: Tensor, head: Head, labels: Tensor, beta: float, noise: Tensor) -> Tensor:
    """Fit the standard deviation (N, C) of the noise that each channel tolerates.

    The loss is the cross-entropy under that noise, plus `beta` times the channels' mean information
    loss. `noise` has shape (steps, N, C): each step has one draw per channel, which all positions
    of the channel share.
    """
    variance, logits_at = features.var((2, 3)), _shifted(head, features)
    raw, weight = torch.zeros_like(variance), beta / variance.shape[1]
    adam = torch.optim.Adam([raw], LEARNING_RATE)
    for draw in noise:
        sigma = F.softplus(raw)
        with torch.enable_grad():
            shift = (sigma * draw).requires_grad_()
            # Summed over images, so that Adam sees each one's own gradient.
            loss = F.cross_entropy(logits_at(shift), labels, reduction="sum")
            (gradient,) = torch.autograd.grad(loss, shift)
        gradient = gradient.mul(draw).add_(information_gradient(variance, sigma), alpha=weight)
        raw.grad = gradient.mul_(raw.sigmoid())  # The sigmoid is the softplus's derivative.
        adam.step()
    return F.softplus(raw)


def _shifted(head: Head, features: Tensor) -> Callable[[Tensor], Tensor]:
    """Return a function that adds a shift (N, C) to the channels, and gives the head's logits."""
    if isinstance(head, PooledHead):
        return head.shifted(features)
    return lambda shift: head(features + shift[..., None, None])


def information_gradient(variance: Tensor, sigma: Tensor) -> Tensor:
    """Return the derivative in sigma of each channel's KL(N(0, variance) || N(0, sigma^2))."""
    noise_variance = sigma.square().add_(TINY)
    return (noise_variance - variance).div_(noise_variance).mul_(sigma / noise_variance)


def predict_from(features: Tensor, mask: Tensor, head: Head) -> Tensor:
    """Return the classes that the head predicts when the channels outside `mask` are zeroed."""
    return head(features * mask[..., None, None]).argmax(1)


def noise_for(images: Tensor, channels: int, steps: int, seed: int) -> Tensor:
    """Draw standard normal noise (steps, N, C), seeded for each image by its pixels and `seed`.

    The noise is drawn on the CPU, so that every device gets the same numbers.
    """
    draws = torch.empty(len(images), steps, channels, dtype=torch.float32, device="cpu")
    for image, image_draws in zip(images.detach().float().cpu(), draws, strict=True):
        digest = hashlib.blake2b(f"{seed}".encode() + image.numpy().tobytes(), digest_size=8)
        image_draws.normal_(
            generator=torch.Generator().manual_seed(int.from_bytes(digest.digest()))
        )
    return draws.to(images).transpose(0, 1)

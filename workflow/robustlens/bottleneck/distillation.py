"""Algorithm 1 of Kim et al. 2021, for many images at once and each on its own."""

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
    """CPU tensors, (N, C) or (N,). The mask was fitted to the labels, and so reveals them."""

    robust: Tensor  # bool
    sigma: Tensor  # the noise that each channel tolerates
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
    """The core of `robustlens.distill`, which explains the arguments."""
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
            answers = (predict_from(features, mask, head) for mask in (robust, ~robust))
            parts.append(
                [part.cpu() for part in (robust, sigma, variance, logits.argmax(1), *answers)]
            )
    return Distilled(*map(torch.cat, zip(*parts, strict=True)))


def fit_sigma(features: Tensor, head: Head, labels: Tensor, beta: float, noise: Tensor) -> Tensor:
    """`noise` is (steps, N, C): one draw for each channel, shared by its positions."""
    variance, logits_at = features.var((2, 3)), _shifted(head, features)
    raw, weight = torch.zeros_like(variance), beta / variance.shape[1]
    adam = torch.optim.Adam([raw], LEARNING_RATE)
    for draw in noise:
        sigma = F.softplus(raw)
        with torch.enable_grad():
            shift = (sigma * draw).requires_grad_()
            # Summed over images, so that Adam sees each one's own gradient.
            loss = F.cross_entropy(logits_at(shift), labels, reduction="sum")
            (slope,) = torch.autograd.grad(loss, shift)
        slope = slope.mul(draw).add_(information_slope(variance, sigma), alpha=weight)
        raw.grad = slope.mul_(raw.sigmoid())  # The sigmoid is the softplus's derivative.
        adam.step()
    return F.softplus(raw)


def _shifted(head: Head, features: Tensor) -> Callable[[Tensor], Tensor]:
    if isinstance(head, PooledHead):
        return head.shifted(features)
    return lambda shift: head(features + shift[..., None, None])


def information_slope(variance: Tensor, sigma: Tensor) -> Tensor:
    """The derivative in sigma of each channel's KL(N(0, variance) || N(0, sigma^2))."""
    tolerated = sigma.square().add_(TINY)
    return (tolerated - variance).div_(tolerated).mul_(sigma / tolerated)


def predict_from(features: Tensor, mask: Tensor, head: Head) -> Tensor:
    return head(features * mask[..., None, None]).argmax(1)


def noise_for(images: Tensor, channels: int, steps: int, seed: int) -> Tensor:
    """Standard normal (steps, N, C), drawn on the CPU so that every device gets the same."""
    draws = torch.empty(len(images), steps, channels, dtype=torch.float32, device="cpu")
    for image, own in zip(images.detach().float().cpu(), draws, strict=True):
        digest = hashlib.blake2b(f"{seed}".encode() + image.numpy().tobytes(), digest_size=8)
        own.normal_(generator=torch.Generator().manual_seed(int.from_bytes(digest.digest())))
    return draws.to(images).transpose(0, 1)

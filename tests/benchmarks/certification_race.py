"""Times randomised smoothing of a WRN-16-1 against Cohen et al.'s procedure as a plain loop."""

import numpy as np
import torch
from race import (
    distance_to_limit,
    fastest_dtype,
    race,
    report,
    some_images,
    some_network,
    target_here,
)
from scipy.stats import beta, norm

import robustlens as rl
from robustlens.pipeline.planning.sizes import size_at
from robustlens.runtime.hardware.devices import best_device
from robustlens.runtime.modes import measuring

ARCH, IMAGES, SIGMA, ALPHA = "wrn-16-1", 2, 0.25, 0.001
GUESSING_SAMPLES, SAMPLES, BATCH = 100, 10_000, 400  # The batch is that of the authors' example.


def main():
    ours, peer = race(our_certificates, plain_certificates)
    passes = IMAGES * (GUESSING_SAMPLES + SAMPLES)
    report(
        f"Certifying {IMAGES} images with {SAMPLES:,} samples each, {ARCH} on {best_device()}",
        *(ours, {"a plain loop": peer}, target_here(2, 1.2, 2)),
        f"radii: ours {ours.answer.round(3)}, theirs {peer.answer.round(3)}",
        distance_to_limit(ours, {fastest_dtype(): passes * size_at(ARCH, 32).flops}),
    )
    # Each side draws its own noise, so the shares of the votes agree only within chance.
    shares = [norm.cdf(timing.answer / SIGMA) for timing in (ours, peer)]
    assert np.abs(shares[0] - shares[1]).max() < 4 * (0.5 / SAMPLES) ** 0.5, shares


def task():
    """Return a model, images and labels.

    The labels are the smoothed model's own predictions, so that every image's votes are counted.
    """
    model, images = some_network(ARCH).to(best_device()), some_images(IMAGES)[0].to(best_device())
    return model, images, torch.stack([votes(model, image, 200).argmax() for image in images])


@torch.no_grad()
def votes(model, image, samples):
    counts = torch.zeros(10, dtype=torch.long, device=image.device)
    for first in range(0, samples, BATCH):
        copies = image.repeat(min(BATCH, samples - first), 1, 1, 1)
        counts += model(copies + SIGMA * torch.randn_like(copies)).argmax(1).bincount(minlength=10)
    return counts


def our_certificates():
    inputs, certify = task(), rl.certify
    return lambda: certify(*inputs, SIGMA, SAMPLES, ALPHA, with_attack=False).radii


def plain_certificates():
    model, images, labels = task()

    def radius(image, label):
        guess = votes(model, image, GUESSING_SAMPLES).argmax()
        count = int(votes(model, image, SAMPLES)[guess])
        share = beta.ppf(ALPHA, count, SAMPLES - count + 1)
        return SIGMA * norm.ppf(share) if share >= 0.5 and guess == label else 0.0

    return measuring(model)(lambda: np.array(list(map(radius, images, labels))))

"""One run of the Fast Adaptive Boundary attack: Algorithm 1 of Croce and Hein 2020 (ICML, b)."""

from functools import partial

import torch
from torch import Tensor, nn

from robustlens.attacks.search.losses import lead
from robustlens.attacks.search.victim import Victim, is_wrong
from robustlens.attacks.threats.norms import PER_IMAGE, Norm

OVERSHOOT = 1.05  # eta
RETREAT = 0.9  # beta: the share of its change that a misclassified iterate keeps
MOST_BIAS = 0.1  # alpha: the largest pull towards the clean image


def fab(
    victim: Victim,
    images: Tensor,
    labels: Tensor,
    norm: Norm,
    eps: float,
    steps: int,
    aims: Tensor | None = None,
) -> Tensor:
    """The closest misclassified point found, drawn in to the budget if it lies beyond."""
    points, best = images, images
    least = torch.full_like(images[:, :1, :1, :1], torch.inf)
    for _ in range(steps):
        leads, gradient = nearest_plane(victim, points, labels, norm, aims)
        from_points = norm.to_plane(points, gradient, -leads)
        rise = (gradient * (points - images)).sum(PER_IMAGE, True) - leads
        from_images = norm.to_plane(images, gradient, rise)
        near, far = (norm.length(one).clamp_min(1e-8) for one in (from_points, from_images))
        points = torch.lerp(
            torch.add(points, from_points, alpha=OVERSHOOT),
            torch.add(images, from_images, alpha=OVERSHOOT),
            (near / (near + far)).clamp_max(MOST_BIAS),
        ).clamp_(0, 1)
        distances = norm.length(changes := points - images)
        logits = victim.logits(points, settled=False)
        wrong = is_wrong(logits, labels).view(-1, 1, 1, 1)
        is_closer = wrong & (distances < least)
        best, least = torch.where(is_closer, points, best), torch.where(is_closer, distances, least)
        points = points - (1 - RETREAT) * wrong * changes
    return (images + (best - images) * torch.where(least > eps, eps / least, 1)).clamp(0, 1)


def nearest_plane(
    victim: Victim, points: Tensor, labels: Tensor, norm: Norm, aims: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The lead of the class aimed at, and its gradient.

    Without `aims`, the class is the one whose boundary is nearest if the model were linear.
    """
    if aims is not None:
        _, leads, gradient = victim.slopes(points, lead, labels, aims)
        return leads.view(-1, 1, 1, 1), gradient
    nearest = partial(_nearest_of_all_planes, victim.form.network, norm)
    leads, gradient = victim.passes.map(nearest, points, labels)
    return leads, gradient


def _nearest_of_all_planes(
    network: nn.Module, norm: Norm, points: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        variable = points.detach().requires_grad_()
        logits = network(variable.clone())
        leads, gradient = torch.zeros_like(points[:, :1, :1, :1]), torch.zeros_like(points)
        least = torch.full_like(leads, torch.inf)
        for shift in range(1, classes := logits.shape[1]):
            found = lead(logits, labels, (labels + shift) % classes)
            (slope,) = torch.autograd.grad(found.sum(), variable, retain_graph=True)
            found = found.detach().view(-1, 1, 1, 1)
            is_nearer = (distances := found.abs() / (norm.dual_length(slope) + 1e-12)) < least
            least, leads = distances.minimum(least), torch.where(is_nearer, found, leads)
            gradient = torch.where(is_nearer, slope, gradient)
    return leads, gradient

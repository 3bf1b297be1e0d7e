"""Implements the Fast Adaptive Boundary attack: Algorithm 1 of Croce and Hein 2020 (ICML, b)."""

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
    target_classes: Tensor | None = None,
) -> Tensor:
    """Run FAB once, and return the closest misclassified point that it finds for each image.

    A point beyond the budget is scaled back into it, and an image that is never fooled is returned
    unchanged. `target_classes` holds each image's target class in a targeted run.
    """
    points, best = images, images
    least_distances = torch.full_like(images[:, :1, :1, :1], torch.inf)
    for _ in range(steps):
        leads, gradient = nearest_plane(victim, points, labels, norm, target_classes)
        from_points = norm.to_plane(points, gradient, -leads)
        rise = (gradient * (points - images)).sum(PER_IMAGE, True) - leads
        from_images = norm.to_plane(images, gradient, rise)
        near, far = (norm.length(change).clamp_min(1e-8) for change in (from_points, from_images))
        points = torch.lerp(
            torch.add(points, from_points, alpha=OVERSHOOT),
            torch.add(images, from_images, alpha=OVERSHOOT),
            (near / (near + far)).clamp_max(MOST_BIAS),
        ).clamp_(0, 1)
        distances = norm.length(changes := points - images)
        logits = victim.logits(points, settled=False)
        wrong = is_wrong(logits, labels).view(-1, 1, 1, 1)
        is_closer = wrong & (distances < least_distances)
        best, least_distances = (
            torch.where(is_closer, points, best),
            torch.where(is_closer, distances, least_distances),
        )
        points = points - (1 - RETREAT) * wrong * changes
    return (
        images + (best - images) * torch.where(least_distances > eps, eps / least_distances, 1)
    ).clamp(0, 1)


def nearest_plane(
    victim: Victim, points: Tensor, labels: Tensor, norm: Norm, target_classes: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Linearise the boundary with the target class: return that class's `lead` and its gradient.

    Without `target_classes`, the target is the class whose boundary would be nearest if the model
    were linear.
    """
    if target_classes is not None:
        _, leads, gradient = victim.loss_gradients(points, lead, labels, target_classes)
        return leads.view(-1, 1, 1, 1), gradient
    nearest = partial(_nearest_of_all_planes, victim.fast_copy.network, norm)
    leads, gradient = victim.passes.map(nearest, points, labels)
    return leads, gradient


def _nearest_of_all_planes(
    network: nn.Module, norm: Norm, points: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        variable = points.detach().requires_grad_()
        logits = network(variable.clone())
        leads, gradient = torch.zeros_like(points[:, :1, :1, :1]), torch.zeros_like(points)
        least_distances = torch.full_like(leads, torch.inf)
        for shift in range(1, classes := logits.shape[1]):
            class_leads = lead(logits, labels, (labels + shift) % classes)
            (class_gradient,) = torch.autograd.grad(class_leads.sum(), variable, retain_graph=True)
            class_leads = class_leads.detach().view(-1, 1, 1, 1)
            is_nearer = (
                distances := class_leads.abs() / (norm.dual_length(class_gradient) + 1e-12)
            ) < least_distances
            least_distances, leads = (
                distances.minimum(least_distances),
                torch.where(is_nearer, class_leads, leads),
            )
            gradient = torch.where(is_nearer, class_gradient, gradient)
    return leads, gradient

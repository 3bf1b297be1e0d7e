"""Training losses. Each returns the loss and the logits whose accuracy is worth logging."""

from collections.abc import Callable
from dataclasses import asdict

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from robustlens import attacks
from robustlens.attacks.base import ascend
from robustlens.attacks.geometry import normal
from robustlens.attacks.norm_balls import Linf
from robustlens.errors import RobustlensError
from robustlens.runtime import constant_weights
from robustlens.specs import Objective
from robustlens.training.augmentation import augmix

TRADES_START_NOISE = 0.001  # at the clean image itself the divergence has no gradient

Loss = Callable[[Objective, nn.Module, Tensor, Tensor, Generator], tuple[Tensor, Tensor]]


def training_attack(objective: Objective) -> attacks.Attack | None:
    return attacks.make(**asdict(objective.attack)) if objective.attack else None


def standard(
    objective: Objective, network: nn.Module, images: Tensor, labels: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    logits = network(images)
    return F.cross_entropy(logits, labels), logits


def pgd(
    objective: Objective, network: nn.Module, images: Tensor, labels: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Madry et al. 2018, mixed with the clean loss. The network stays in training mode."""
    attack = training_attack(objective)
    assert attack is not None
    with constant_weights(network):
        adversarial = attack.perturb(network, images, labels, generator)
    loss, logits = standard(objective, network, adversarial, labels, generator)
    if objective.clean_weight:
        clean_loss, _ = standard(objective, network, images, labels, generator)
        loss = torch.lerp(loss, clean_loss, objective.clean_weight)
    return loss, logits


def trades(
    objective: Objective, network: nn.Module, images: Tensor, labels: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Zhang et al. 2019: CE(clean) + beta KL(clean || adversarial), attacking the KL term."""
    attack = training_attack(objective)
    if not isinstance(attack, Linf):
        raise RobustlensError("TRADES is implemented for the linf threat model only.")
    with constant_weights(network):
        clean = network(images)
        start = images + TRADES_START_NOISE * normal(images.shape, images, generator)
        search = attack.search_from(start, images)
        adversarial = ascend(search, lambda moved: _divergence(clean, network(moved)), attack.steps)
    loss, clean_logits = standard(objective, network, images, labels, generator)
    logits = network(adversarial)
    return loss + objective.divergence_weight * _divergence(clean_logits, logits), logits


def augmix_consistency(
    objective: Objective, network: nn.Module, images: Tensor, labels: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Hendrycks et al. 2020: CE(clean) + lambda times the Jensen-Shannon divergence of 3 views."""
    views = network(torch.cat([images, augmix(images), augmix(images)])).chunk(3)
    mixture = torch.stack([view.log_softmax(1) for view in views]).logsumexp(0)
    jensen_shannon = torch.stack([_divergence(view, mixture) for view in views]).mean()
    loss = F.cross_entropy(views[0], labels) + objective.divergence_weight * jensen_shannon
    return loss, views[0]


def _divergence(logits: Tensor, other_logits: Tensor) -> Tensor:
    """Mean over the batch of KL(softmax(logits) || softmax(other_logits))."""
    return F.kl_div(
        other_logits.log_softmax(1), logits.log_softmax(1), reduction="batchmean", log_target=True
    )


LOSSES: dict[str, Loss] = {
    "standard": standard,
    "pgd": pgd,
    "trades": trades,
    "augmix": augmix_consistency,
}

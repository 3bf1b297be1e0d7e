"""Training losses. Each returns the loss and the logits whose accuracy is worth logging."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from robustlens import attacks
from robustlens.attacks.base import ascend
from robustlens.attacks.geometry import normal
from robustlens.attacks.norm_balls import Linf
from robustlens.errors import RobustlensError
from robustlens.runtime import constant_weights, evaluation_mode
from robustlens.specs import Objective
from robustlens.training.augmentation import augmix

START_NOISE = 0.001  # at the clean image itself the divergence has no gradient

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
    """Madry et al. 2018, mixed with the clean loss."""
    adversarial = _attacked(objective, network, images, labels, generator)
    loss, logits = standard(objective, network, adversarial, labels, generator)
    if objective.clean_weight:
        clean_loss, _ = standard(objective, network, images, labels, generator)
        loss = torch.lerp(loss, clean_loss, objective.clean_weight)
    return loss, logits


def trades(
    objective: Objective, network: nn.Module, images: Tensor, labels: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Zhang et al. 2019: CE(clean) + beta KL(clean || adversarial), attacking the KL term."""
    with _under_attack(objective, network):
        clean = network(images)
        adversarial = _ascend_from_near(
            objective, images, lambda moved: _divergences(clean, network(moved)).mean(), generator
        )
    loss, clean_logits = standard(objective, network, images, labels, generator)
    logits = network(adversarial)
    return loss + objective.divergence_weight * _divergences(clean_logits, logits).mean(), logits


def mart(
    objective: Objective, network: nn.Module, images: Tensor, labels: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Wang et al. 2020: a boosted CE, and a KL that weighs most where the clean image fails.

    "kim-mart" differs only in its attack, which starts anywhere within the budget.
    """
    if objective.name == "kim-mart":
        adversarial = _attacked(objective, network, images, labels, generator)
    else:
        with _under_attack(objective, network):
            adversarial = _ascend_from_near(
                objective, images, lambda moved: F.cross_entropy(network(moved), labels), generator
            )
    clean_logits = network(images)
    loss, logits = standard(objective, network, adversarial, labels, generator)
    rival = logits.softmax(1).scatter(1, labels[:, None], 0).amax(1)
    doubt = 1 - clean_logits.softmax(1).gather(1, labels[:, None])[:, 0]
    divergence = (doubt * _divergences(clean_logits, logits)).mean()
    return loss - (1.0001 - rival).log().mean() + objective.divergence_weight * divergence, logits


def kim_trades(
    objective: Objective, network: nn.Module, images: Tensor, labels: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    """What the code of Kim et al. 2021 calls TRADES: PGD training plus a KL term."""
    adversarial = _attacked(objective, network, images, labels, generator)
    loss, logits = standard(objective, network, adversarial, labels, generator)
    return loss + objective.divergence_weight * _divergences(network(images), logits).mean(), logits


def augmix_consistency(
    objective: Objective, network: nn.Module, images: Tensor, labels: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Hendrycks et al. 2020: CE(clean) + lambda times the Jensen-Shannon divergence of 3 views."""
    views = network(torch.cat([images, augmix(images), augmix(images)])).chunk(3)
    mixture = torch.stack([view.log_softmax(1) for view in views]).logsumexp(0)
    jensen_shannon = torch.stack([_divergences(view, mixture) for view in views]).mean()
    loss = F.cross_entropy(views[0], labels) + objective.divergence_weight * jensen_shannon
    return loss, views[0]


@contextmanager
def _under_attack(objective: Objective, network: nn.Module) -> Iterator[None]:
    mode = evaluation_mode(network) if objective.evaluation_mode else nullcontext()
    with constant_weights(network), mode:
        yield


def _attacked(
    objective: Objective, network: nn.Module, images: Tensor, labels: Tensor, generator: Generator
) -> Tensor:
    attack = training_attack(objective)
    assert attack is not None
    with _under_attack(objective, network):
        return attack.perturb(network, images, labels, generator)


def _ascend_from_near(
    objective: Objective, images: Tensor, loss: Callable[[Tensor], Tensor], generator: Generator
) -> Tensor:
    attack = training_attack(objective)
    if not isinstance(attack, Linf):
        raise RobustlensError("TRADES and MART are implemented for l-inf budgets only.")
    start = images + START_NOISE * normal(images.shape, images, generator)
    return ascend(attack.search_from(start, images), loss, attack.steps)


def _divergences(logits: Tensor, other_logits: Tensor) -> Tensor:
    """Each image's KL(softmax(logits) || softmax(other_logits))."""
    ours, theirs = logits.log_softmax(1), other_logits.log_softmax(1)
    return F.kl_div(theirs, ours, reduction="none", log_target=True).sum(1)


LOSSES: dict[str, Loss] = {
    "standard": standard,
    "pgd": pgd,
    "trades": trades,
    "mart": mart,
    "kim-trades": kim_trades,
    "kim-mart": mart,
    "augmix": augmix_consistency,
}

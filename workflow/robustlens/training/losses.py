"""Defines the training losses. Each returns its value and the logits whose accuracy is logged.

Labels are class indices, or probabilities (N, classes) where they are smoothed or mixed.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from robustlens.attacks.autoattack.apgd import climb
from robustlens.attacks.base import ascend
from robustlens.attacks.search.geometry import direction, shrink_to
from robustlens.attacks.search.randomness import normal, uniform
from robustlens.attacks.threats.norm_balls import L2, Linf
from robustlens.attacks.threats.norms import NORMS, Norm
from robustlens.errors import RobustlensError
from robustlens.training.attacking import TrainingAttack
from robustlens.training.batches.augmentation import augmix

FAST_STEP = 1.25  # Fast's step is this times eps, such as 10/255 for an eps of 8/255.
START_NOISE = 0.001  # at the clean image itself the divergence has no gradient

Scored = tuple[Tensor, Tensor]  # a loss, and logits


def standard(network: nn.Module, images: Tensor, labels: Tensor, attack: None) -> Scored:
    """Return the cross-entropy of the clean images."""
    return _cross_entropy(network, images, labels)


def pgd(
    network: nn.Module, images: Tensor, labels: Tensor, attack: TrainingAttack, clean_weight: float
) -> Scored:
    """Return the cross-entropy of the attacked images (Madry et al. 2018).

    The clean images' cross-entropy is mixed in, and makes up `clean_weight` of the result.
    """
    loss, logits = _cross_entropy(network, attack(images, labels), labels)
    if clean_weight:
        clean_loss, _ = _cross_entropy(network, images, labels)
        loss = torch.lerp(loss, clean_loss, clean_weight)
    return loss, logits


def trades(
    network: nn.Module,
    images: Tensor,
    labels: Tensor,
    attack: TrainingAttack,
    divergence_weight: float,
    start: str,
) -> Scored:
    """Return the TRADES loss, CE(clean) + beta KL(clean || adversarial) (Zhang et al. 2019).

    The attack maximises the KL term, and beta is `divergence_weight`.
    """

    def find() -> Tensor:
        clean = network(images)
        return _ascend(
            attack, images, lambda moved: _divergences(clean, network(moved)).mean(), start
        )

    adversarial = attack.search(find)
    loss, clean_logits = _cross_entropy(network, images, labels)
    logits = network(adversarial)
    return loss + divergence_weight * _divergences(clean_logits, logits).mean(), logits


def mart(
    network: nn.Module,
    images: Tensor,
    labels: Tensor,
    attack: TrainingAttack,
    divergence_weight: float,
) -> Scored:
    """Return the MART loss, a boosted cross-entropy plus a weighted KL term (Wang et al. 2020).

    The KL term weighs most where the clean image gives its true class a low probability.
    """
    true_labels = attack.unsmoothed(labels)
    adversarial = attack.search(
        lambda: _ascend(
            attack, images, lambda moved: F.cross_entropy(network(moved), true_labels), "near"
        )
    )
    return _mart_loss(network, images, adversarial, labels, divergence_weight)


def kim_trades(
    network: nn.Module,
    images: Tensor,
    labels: Tensor,
    attack: TrainingAttack,
    divergence_weight: float,
) -> Scored:
    """Return the PGD loss plus a KL term, which the code of Kim et al. 2021 calls TRADES."""
    loss, logits = _cross_entropy(network, attack(images, labels), labels)
    return loss + divergence_weight * _divergences(network(images), logits).mean(), logits


def kim_mart(
    network: nn.Module,
    images: Tensor,
    labels: Tensor,
    attack: TrainingAttack,
    divergence_weight: float,
) -> Scored:
    """Return the MART loss as in Kim et al. 2021, whose attack has a uniform random start."""
    return _mart_loss(network, images, attack(images, labels), labels, divergence_weight)


def fgsm_random_start(
    network: nn.Module, images: Tensor, labels: Tensor, attack: TrainingAttack, clamp_start: bool
) -> Scored:
    """Return the cross-entropy after one FGSM step from a random start (Wong et al. 2020).

    The start is anywhere within the budget, and the step is 1.25 eps by default. The authors' code
    clamps the start to a valid image (`clamp_start`) for CIFAR-10, and does not for MNIST.
    """
    method, norm = _norm_ball(attack)
    eps, step = method.eps, method.step_size or FAST_STEP * method.eps

    def find() -> Tensor:
        noise = _noise(attack, images, eps)
        noise = (images + noise).clamp(0, 1) - images if clamp_start else noise
        gradient = _gradients(network, images + noise, attack.unsmoothed(labels))[1]
        moved = noise + step * norm.ascent(gradient, images)
        moved = shrink_to(moved, eps) if isinstance(method, L2) else moved.clamp(-eps, eps)
        return (images + moved).clamp(0, 1)

    return _cross_entropy(network, attack.search(find), labels)


def noise_fgsm(
    network: nn.Module, images: Tensor, labels: Tensor, attack: TrainingAttack, noise: float
) -> Scored:
    """Return the cross-entropy after random noise and one FGSM step (de Jorge et al. 2022).

    The noise is within `noise` times eps, and the result is not projected back into the budget.
    """
    method, norm = _norm_ball(attack)

    def find() -> Tensor:
        start = (images + _noise(attack, images, noise * method.eps)).clamp(0, 1)
        gradient = _gradients(network, start, attack.unsmoothed(labels))[1]
        return (start + (method.step_size or method.eps) * norm.ascent(gradient, start)).clamp(0, 1)

    return _cross_entropy(network, attack.search(find), labels)


def apgd(network: nn.Module, images: Tensor, labels: Tensor, attack: TrainingAttack) -> Scored:
    """Return the cross-entropy at the highest-loss iterate of an APGD run (Singh et al. 2023).

    The run starts from the clean image.
    """
    method, norm = _norm_ball(attack)

    def find() -> Tensor:
        gradients = partial(_gradients, network, labels=attack.unsmoothed(labels))
        return climb(gradients, images, images, norm, method.eps, method.steps)

    return _cross_entropy(network, attack.search(find), labels)


def joint_mean(
    network: nn.Module, images: Tensor, labels: Tensor, attack: TrainingAttack
) -> Scored:
    """Return the mean of the losses under each threat model (Tramèr and Boneh 2019)."""
    attacked = [threat(images, labels) for threat in attack.each]
    losses, logits = zip(*(_cross_entropy(network, view, labels) for view in attacked), strict=True)
    return torch.stack(losses).mean(), logits[0]


def joint_worst(
    network: nn.Module, images: Tensor, labels: Tensor, attack: TrainingAttack
) -> Scored:
    """Return the loss with each image under its worst threat model (Tramèr and Boneh 2019)."""
    attacked = torch.stack([threat(images, labels) for threat in attack.each])

    @torch.no_grad()
    def find() -> Tensor:
        losses = [F.cross_entropy(network(view), labels, reduction="none") for view in attacked]
        rows = torch.arange(len(images), device=images.device)
        return attacked[torch.stack(losses).argmax(0), rows]

    return _cross_entropy(network, attack.search(find), labels)


def gaussian(
    network: nn.Module,
    images: Tensor,
    labels: Tensor,
    attack: None,
    sigma: float,
    generator: Generator,
) -> Scored:
    """Return the cross-entropy under fresh Gaussian noise (Cohen et al. 2019).

    The noise has the standard deviation `sigma`, and the noisy images are not clipped to [0, 1].
    """
    return _cross_entropy(network, images + sigma * normal(images.shape, images, generator), labels)


def augmix_consistency(
    network: nn.Module, images: Tensor, labels: Tensor, attack: None, divergence_weight: float
) -> Scored:
    """Return CE(clean) + lambda times a Jensen-Shannon divergence (Hendrycks et al. 2020).

    The divergence is among the outputs for the clean image and for two AugMix views of it, and
    lambda is `divergence_weight`.
    """
    views = network(torch.cat([images, augmix(images), augmix(images)])).chunk(3)
    mixture = torch.stack([view.log_softmax(1) for view in views]).logsumexp(0)
    jensen_shannon = torch.stack([_divergences(view, mixture) for view in views]).mean()
    return F.cross_entropy(views[0], labels) + divergence_weight * jensen_shannon, views[0]


def _cross_entropy(network: nn.Module, images: Tensor, labels: Tensor) -> Scored:
    logits = network(images)
    return F.cross_entropy(logits, labels), logits


def _mart_loss(
    network: nn.Module, images: Tensor, adversarial: Tensor, labels: Tensor, weight: float
) -> Scored:
    clean_logits = network(images)
    loss, logits = _cross_entropy(network, adversarial, labels)
    classes = (labels.argmax(1) if labels.ndim == 2 else labels)[:, None]
    top_wrong = logits.softmax(1).scatter(1, classes, 0).amax(1)
    clean_error = 1 - clean_logits.softmax(1).gather(1, classes)[:, 0]
    divergence = (clean_error * _divergences(clean_logits, logits)).mean()
    return loss - (1.0001 - top_wrong).log().mean() + weight * divergence, logits


def _ascend(
    attack: TrainingAttack, images: Tensor, loss: Callable[[Tensor], Tensor], start: str
) -> Tensor:
    """Maximise `loss` by the attack's steps, from "near" the images or "anywhere" in the budget."""
    method, _ = _norm_ball(attack)
    if start == "anywhere":
        return ascend(method.search(images, attack.generator), loss, method.steps)
    near = images + START_NOISE * normal(images.shape, images, attack.generator)
    return ascend(method.search_from(near, images), loss, method.steps)


def _norm_ball(attack: TrainingAttack) -> tuple[Linf | L2, Norm]:
    """Return the l-inf or l2 attack with its norm, and refuse any other threat model."""
    if not isinstance(method := attack.method, Linf | L2):
        raise RobustlensError("This loss is defined for the threats linf and l2. Use one of them.")
    return method, NORMS["l2" if isinstance(method, L2) else "linf"]


def _noise(attack: TrainingAttack, images: Tensor, radius: float) -> Tensor:
    """Draw noise uniformly from an l-inf ball or, under l2, with uniform direction and length."""
    if isinstance(attack.method, Linf):
        return uniform(images.shape, images, attack.generator, -radius, radius)
    lengths = uniform((len(images), 1, 1, 1), images, attack.generator, 0, radius)
    return lengths * direction(normal(images.shape, images, attack.generator))


def _gradients(network: nn.Module, images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return each image's cross-entropy, and its gradient with respect to the image."""
    variable = images.detach().requires_grad_()
    losses = F.cross_entropy(network(variable), labels, reduction="none")
    return losses.detach(), torch.autograd.grad(losses.sum(), variable)[0]


def _divergences(logits: Tensor, other_logits: Tensor) -> Tensor:
    """Return each image's KL(softmax(logits) || softmax(other_logits))."""
    log_p, log_q = logits.log_softmax(1), other_logits.log_softmax(1)
    return F.kl_div(log_q, log_p, reduction="none", log_target=True).sum(1)

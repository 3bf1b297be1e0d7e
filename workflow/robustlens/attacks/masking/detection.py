"""Detects gradient masking, where an attack fails only because the gradient is useless."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from robustlens.attacks.search.geometry import direction
from robustlens.attacks.search.losses import margins_of
from robustlens.attacks.search.randomness import uniform
from robustlens.errors import UnmeasurableError
from robustlens.runtime.hardware.memory import is_out_of_memory

FEWEST_EXAMINED, MOST_EXAMINED = (
    8,
    32,
)  # bounds on the number of images of a batch that are examined
JITTER = 1 / 255  # enough to cross a step of 8-bit rounding
NUDGE = 1e-4  # a step so short that a network without masking is linear along it
LEAST_COSINE = 0.2  # between the gradients before and after the jitter; a ResNet-50 has about 0.6
REMEDY = (
    "so an attack would overstate its robustness. Remove the step that rounds, saturates or breaks "
    "the gradient, or pass the gradient straight through it: x + (f(x) - x).detach(). An audit "
    "can attack such a model."
)


@dataclass(frozen=True)
class Fault:
    """A `Fault` says what is wrong with the gradient for `count` of the `examined` images."""

    text: str
    count: int
    examined: int
    is_absent: bool  # True if there is no gradient to follow, and False if the gradient misleads


def has_gradient(model: nn.Module, images: Tensor) -> bool:
    """Return whether the model's output can be differentiated with respect to its input."""
    try:
        _margins_and_gradient(model, images[:1], images.new_zeros(1, dtype=torch.long))
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        return False
    return True


def check_has_gradient(model: nn.Module, images: Tensor) -> None:
    """Refuse a model whose output cannot be differentiated with respect to its input."""
    if not has_gradient(model, images):
        raise UnmeasurableError(
            "The model gives no gradient for its input, and this attack needs one. Remove "
            "torch.no_grad() and detach() from its forward pass, or audit it."
        )


@torch.no_grad()
def check_gradient(
    model: nn.Module,
    images: Tensor,
    attacked: Tensor,
    labels: Tensor,
    logits: Tensor,
    is_random: bool,
) -> None:
    """Refuse a model whose gradient is faulty on a sample of the images that withstood an attack.

    `logits` are the model's logits for the `attacked` images.
    """
    examined = min(max(len(images) // 8, FEWEST_EXAMINED), MOST_EXAMINED)
    rows = torch.where(logits.argmax(1) == labels)[0][:examined]
    batch = images[rows], attacked[rows], labels[rows]
    for fault in gradient_faults(model, *batch, logits, is_random) if len(rows) else ():
        raise UnmeasurableError(
            f"For {fault.count} of {fault.examined} images that withstood the attack, the "
            f"model's gradient {fault.text}, {REMEDY}"
        )


@torch.no_grad()
def gradient_faults(
    model: nn.Module,
    images: Tensor,
    attacked: Tensor,
    labels: Tensor,
    logits: Tensor,
    is_random: bool,
) -> list[Fault]:
    """Test the gradient at these images, and return each fault that too many of them show.

    `logits` may come from any images. They only show the scale of the model's output, and whether
    that output is constant.
    """
    jitter = uniform(images.shape, images, Generator().manual_seed(0), -JITTER, JITTER)
    (margins, gradient), (jittered_margins, jittered_gradient), (_, attacked_gradient) = (
        _margins_and_gradient(model, points, labels)
        for points in (images, (images + jitter).clamp(0, 1), attacked)
    )
    nudged_margins = margins_of(
        model((images - NUDGE * gradient.sign().view_as(images)).clamp(0, 1)), labels
    )
    rounding = 1e-5 * logits.abs().amax(1).median()
    is_constant = (
        (logits == logits[:1]).all() & (jittered_margins == margins).all() & (len(logits) > 1)
    )
    is_flat = ~(gradient.any(1) | attacked_gradient.any(1))
    cosines = F.cosine_similarity(direction(gradient), direction(jittered_gradient))
    faults = {
        "is not finite": ~(gradient.isfinite() & attacked_gradient.isfinite()).all(1),
        "is zero": is_flat & ~is_constant,
        "is far too small for the way its output changes": (
            (jittered_margins - margins).abs() > 3 * JITTER * gradient.abs().sum(1) + rounding
        ),
        "is noise, since one grey level changes its direction": (cosines < LEAST_COSINE) & ~is_flat,
        "points the wrong way": nudged_margins > margins + rounding,
    }
    # A network without masking can show the last three faults at a kink, but not for half of the
    # images. Those three tests compare two passes, so they are skipped for a random model.
    shares = (0, 0.05) if is_random else (0, 0.05, 0.5, 0.5, 0.5)
    counts = torch.stack(list(faults.values())).sum(1).tolist()
    return [
        Fault(text, count, len(images), is_absent=share < 0.5)
        for text, count, share in zip(faults, counts, shares, strict=False)
        if count > share * len(images)
    ]


def _margins_and_gradient(
    model: nn.Module, images: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        variable = images.detach().requires_grad_()
        margins = margins_of(model(variable.clone()), labels)
        (gradient,) = torch.autograd.grad(margins.sum(), variable, materialize_grads=True)
    return margins.detach(), gradient.flatten(1)

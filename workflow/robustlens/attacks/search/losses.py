"""What attacks raise. Each gives one number for each image, from its logits and its label."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

# Logits, labels, and the wrong classes that a targeted run aims at.
Loss = Callable[[Tensor, Tensor, Tensor | None], Tensor]

# Above this margin float32 starts to round the true class out of the cross-entropy's gradient.
SURE = 8


def less_sure(logits: Tensor, labels: Tensor) -> Tensor:
    """Margins above SURE are pressed into the next two units, in their order.

    The cross-entropy is a function of the margin z_y - log sum(exp(z_j), j != y) alone, so its
    gradient keeps the direction that exact arithmetic would give it.
    """
    is_true = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
    fixed = logits.detach()
    centred = fixed - fixed.masked_fill(is_true, -torch.inf).logsumexp(1, keepdim=True)
    margins = centred.gather(1, labels[:, None])
    pressed = SURE + 2 - 2 / (1 + (margins - SURE).clamp_min(0).log1p())
    values = torch.where(is_true, pressed, centred)
    return torch.where(margins > SURE, values + (logits - fixed), logits)


def margins_of(logits: Tensor, labels: Tensor) -> Tensor:
    """The true class's logit less the highest other. It is negative for a wrong answer."""
    rivals = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return logits.gather(1, labels[:, None])[:, 0] - rivals


def rivals_of(logits: Tensor, labels: Tensor, count: int) -> Tensor:
    """Each image's likeliest wrong classes (N, count), or all of them if there are fewer."""
    others = logits.scatter(1, labels[:, None], -torch.inf)
    return others.topk(min(count, logits.shape[1] - 1)).indices


def cross_entropy(logits: Tensor, labels: Tensor, aims: Tensor | None = None) -> Tensor:
    """With `aims`, the lead of that class: the cross-entropy between it and the true one."""
    if aims is not None:
        return lead(logits, labels, aims)
    return F.cross_entropy(less_sure(logits, labels), labels, reduction="none")


def lead(logits: Tensor, labels: Tensor, aims: Tensor | None = None) -> Tensor:
    """Of the class aimed at, or else of the likeliest wrong one, over the true class."""
    if aims is None:
        return -margins_of(logits, labels)
    return (logits.gather(1, aims[:, None]) - logits.gather(1, labels[:, None]))[:, 0]


def unfooled_lead(logits: Tensor, labels: Tensor, aims: Tensor | None = None) -> Tensor:
    """The lead, which stops counting once it is won.

    Averaged over a random model's draws, it works on those that are still answered correctly. The
    other losses gain more by pushing the wrong answers further.
    """
    return F.logsigmoid(lead(logits, labels, aims))


def logit_ratio(logits: Tensor, labels: Tensor, aims: Tensor | None = None) -> Tensor:
    """DLR: Equations 6 and 7 of Croce and Hein 2020. With too few classes it is the bare lead."""
    needed = 3 if aims is None else 4
    if logits.shape[1] < needed:
        return lead(logits, labels, aims)
    highest = logits.topk(needed).values
    return lead(logits, labels, aims) / (highest[:, 0] - highest[:, 2:].mean(1) + 1e-12)

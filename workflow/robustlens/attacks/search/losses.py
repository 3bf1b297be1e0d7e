"""Defines the losses that attacks maximise. Each loss gives one number for each image."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

# A loss takes the logits, the labels and, in a targeted run, each image's target class.
Loss = Callable[[Tensor, Tensor, Tensor | None], Tensor]

# Above this margin float32 starts to round the true class out of the cross-entropy's gradient.
CONFIDENT_MARGIN = 8


def compress_margins(logits: Tensor, labels: Tensor) -> Tensor:
    """Compress the logits' margins above `CONFIDENT_MARGIN`, so that the gradient survives.

    Such margins are mapped into the next two units above `CONFIDENT_MARGIN`, and keep their order.
    The cross-entropy is a function of the margin z_y - log sum(exp(z_j), j != y) alone, so its
    gradient keeps the direction that exact arithmetic would give it.
    """
    is_true = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
    detached = logits.detach()
    centred = detached - detached.masked_fill(is_true, -torch.inf).logsumexp(1, keepdim=True)
    margins = centred.gather(1, labels[:, None])
    compressed = CONFIDENT_MARGIN + 2 - 2 / (1 + (margins - CONFIDENT_MARGIN).clamp_min(0).log1p())
    values = torch.where(is_true, compressed, centred)
    return torch.where(margins > CONFIDENT_MARGIN, values + (logits - detached), logits)


def margins_of(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the true class's logit minus the highest other logit: negative for a wrong answer."""
    rivals = logits.scatter(1, labels[:, None], -torch.inf).amax(1)
    return logits.gather(1, labels[:, None])[:, 0] - rivals


def rivals_of(logits: Tensor, labels: Tensor, count: int) -> Tensor:
    """Return each image's `count` likeliest wrong classes (N, count), or all if there are fewer."""
    others = logits.scatter(1, labels[:, None], -torch.inf)
    return others.topk(min(count, logits.shape[1] - 1)).indices


def cross_entropy(logits: Tensor, labels: Tensor, target_classes: Tensor | None = None) -> Tensor:
    """Return each image's cross-entropy, with large margins compressed by `compress_margins`.

    With `target_classes`, return the target's `lead` instead, which has the same gradient direction
    as the cross-entropy between the target and the true class alone.
    """
    if target_classes is not None:
        return lead(logits, labels, target_classes)
    return F.cross_entropy(compress_margins(logits, labels), labels, reduction="none")


def lead(logits: Tensor, labels: Tensor, target_classes: Tensor | None = None) -> Tensor:
    """Return the target class's logit minus the true class's logit.

    Without `target_classes`, the target is the likeliest wrong class.
    """
    if target_classes is None:
        return -margins_of(logits, labels)
    return (logits.gather(1, target_classes[:, None]) - logits.gather(1, labels[:, None]))[:, 0]


def saturating_lead(logits: Tensor, labels: Tensor, target_classes: Tensor | None = None) -> Tensor:
    """Return the log-sigmoid of the `lead`, which saturates once the image is misclassified.

    Averaged over a random model's draws, this loss concentrates on the draws that are still
    classified correctly. The other losses gain more by pushing the wrong answers further.
    """
    return F.logsigmoid(lead(logits, labels, target_classes))


def logit_ratio(logits: Tensor, labels: Tensor, target_classes: Tensor | None = None) -> Tensor:
    """Return the difference of logits ratio (DLR), Equations 6 and 7 of Croce and Hein 2020.

    The ratio needs three classes, or four if it is targeted. With fewer, return the plain `lead`.
    """
    needed = 3 if target_classes is None else 4
    if logits.shape[1] < needed:
        return lead(logits, labels, target_classes)
    highest = logits.topk(needed).values
    return lead(logits, labels, target_classes) / (highest[:, 0] - highest[:, 2:].mean(1) + 1e-12)

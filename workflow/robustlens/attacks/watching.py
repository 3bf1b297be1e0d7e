"""A classifier as an attack should see it: never too sure, and with every success remembered."""

import torch
from torch import Tensor, nn

# Above this margin float32 starts to round the true class out of the cross-entropy's gradient.
SURE = 8


class Watched(nn.Module):
    """It takes one fixed batch of images, in whatever form an attack has given them."""

    def __init__(self, network: nn.Module, images: Tensor, labels: Tensor) -> None:
        super().__init__()
        self.network, self._labels = network, labels
        self.fooled = torch.zeros_like(labels, dtype=torch.bool)
        self.fooling = images  # for each of the fooled, the latest form that was misclassified

    def forward(self, images: Tensor) -> Tensor:
        logits = self.network(images.clone())  # Its first layer may work in place.
        wrong = (logits.argmax(1) != self._labels) & logits.isfinite().all(1)
        self.fooling = torch.where(wrong.view(-1, 1, 1, 1), images.detach(), self.fooling)
        self.fooled = self.fooled | wrong
        return less_sure(logits, self._labels)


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

"""Turns a targeted attack into an untargeted attack on a two-class model: target or not."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from robustlens.attacks.search.victim import Victim
from robustlens.errors import RobustlensError


class _IsTarget(nn.Module):
    """Reduces a model to two classes: 1 is the `target`, and 0 is the best of all other classes.

    The logit of class 0 has the gradient of the other classes' logsumexp. So maximising the
    cross-entropy of class 0 takes the same steps as minimising the target's cross-entropy in the
    original model.
    """

    def __init__(self, model: nn.Module, target: int) -> None:
        super().__init__()
        self.model, self._target = model, target

    def forward(self, images: Tensor) -> Tensor:
        logits, target = self.model(images), self._target
        if target >= logits.shape[1]:
            raise RobustlensError(
                f"The target is class {target}, but the model's classes are "
                f"0..{logits.shape[1] - 1}."
            )
        others = torch.cat([logits[:, :target], logits[:, target + 1 :]], 1)
        smooth = others.logsumexp(1)
        best = others.amax(1).detach() + (smooth - smooth.detach())
        return torch.stack([best, logits[:, target]], 1)


def towards(victim: Victim, target: int) -> Victim:
    """Return a victim that predicts class 1 where `victim` predicts `target`, and else class 0."""
    fast_copy = replace(
        victim.fast_copy, network=_IsTarget(victim.fast_copy.network, target), is_replayable=False
    )
    return Victim(_IsTarget(victim.model, target), fast_copy, victim.draws, victim.until_fooled)

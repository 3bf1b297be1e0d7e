"""Attacks towards a chosen class, as attacks on a classifier that asks only "is it that class?"."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from robustlens.attacks.search.victim import Victim
from robustlens.errors import RobustlensError


class _IsTarget(nn.Module):
    """Its class 1 is the `target`, and its class 0 the best of all others.

    Class 0 has the gradient of their logsumexp. So raising its cross-entropy takes the very steps
    that lower the target's cross-entropy in the model itself.
    """

    def __init__(self, model: nn.Module, target: int) -> None:
        super().__init__()
        self.model, self._target = model, target

    def forward(self, images: Tensor) -> Tensor:
        logits, target = self.model(images), self._target
        if target >= logits.shape[1]:
            raise RobustlensError(
                f"The target is class {target}, but the model's are 0..{logits.shape[1] - 1}."
            )
        others = torch.cat([logits[:, :target], logits[:, target + 1 :]], 1)
        smooth = others.logsumexp(1)
        best = others.amax(1).detach() + (smooth - smooth.detach())
        return torch.stack([best, logits[:, target]], 1)


def towards(victim: Victim, target: int) -> Victim:
    """Return a victim that answers 0, unless this one answers `target`."""
    form = replace(victim.form, network=_IsTarget(victim.form.network, target), replays=False)
    return Victim(_IsTarget(victim.model, target), form, victim.draws, victim.until_fooled)

"""Updates of the weights. Their state and their rate are tensors that stay in place."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from robustlens.specs import Recipe


class Sgd:
    """torch.optim.SGD's update, in a form that a CUDA graph can replay at another rate."""

    replayable: ClassVar[bool] = True

    def __init__(self, weights: Mapping[str, Tensor], recipe: Recipe, device: torch.device) -> None:
        self._weights, self._recipe = weights, recipe
        self._rate, self._momentum = torch.zeros(2, device=device)
        self.state = {f"momentum/{name}": torch.zeros_like(one) for name, one in weights.items()}

    def follow_schedule(self, share: float) -> None:
        recipe = self._recipe
        self._rate.fill_(recipe.learning_rate * share)
        if recipe.lowest_momentum is not None:
            self._momentum.fill_(
                recipe.momentum - share * (recipe.momentum - recipe.lowest_momentum)
            )

    @torch.no_grad()
    def step(self, names: Sequence[str], gradients: Sequence[Tensor]) -> None:
        weights = [self._weights[name] for name in names]
        velocity = [self.state[f"momentum/{name}"] for name in names]
        if self._recipe.lowest_momentum is None:
            torch._foreach_mul_(velocity, self._recipe.momentum)
        else:
            torch._foreach_mul_(velocity, self._momentum)
        torch._foreach_add_(velocity, list(gradients))
        torch._foreach_add_(velocity, weights, alpha=self._recipe.weight_decay)
        torch._foreach_sub_(weights, torch._foreach_mul(velocity, self._rate))


class Adam:
    """torch's own, with `momentum` as its first beta. Its state is made at once, to resume."""

    replayable: ClassVar[bool] = False

    def __init__(self, weights: Mapping[str, Tensor], recipe: Recipe, device: torch.device) -> None:
        self._weights, self._peak = weights, recipe.learning_rate
        self._adam = torch.optim.Adam(
            weights.values(), betas=(recipe.momentum, 0.999), weight_decay=recipe.weight_decay
        )
        self.state: dict[str, Tensor] = {}
        for name, weight in weights.items():
            moments = {key: torch.zeros_like(weight) for key in ("exp_avg", "exp_avg_sq")}
            self._adam.state[weight] = own = moments | {"step": torch.zeros(())}
            self.state |= {f"{key}/{name}": tensor for key, tensor in own.items()}

    def follow_schedule(self, share: float) -> None:
        self._adam.param_groups[0]["lr"] = self._peak * share

    def step(self, names: Sequence[str], gradients: Sequence[Tensor]) -> None:
        for name, gradient in zip(names, gradients, strict=True):
            self._weights[name].grad = gradient
        self._adam.step()
        self._adam.zero_grad()

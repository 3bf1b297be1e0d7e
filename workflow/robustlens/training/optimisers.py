"""Defines the optimisers and the moving average of the weights.

Their state, and SGD's learning rate, are tensors that are updated in place.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn

from robustlens.specs import Recipe


class Optimiser(Protocol):
    """An `Optimiser` updates the weights from their gradients.

    It is built from the weights by name, the recipe, and the names of the weights that are exempt
    from weight decay. `replayable` says whether a CUDA graph can replay its step.
    """

    replayable: ClassVar[bool]
    state: dict[str, Tensor]

    def follow_schedule(self, share: float) -> None:
        """Set the learning rate to `share` of the recipe's rate."""

    def step(self, gradients: Mapping[str, Tensor]) -> None:
        """Update the weights that `gradients` names, and leave the others as they are."""


class Sgd:
    """Makes torch.optim.SGD's update, in a way that a CUDA graph can replay at another rate."""

    replayable: ClassVar[bool] = True

    def __init__(
        self, weights: Mapping[str, Tensor], recipe: Recipe, undecayed: Collection[str] = ()
    ) -> None:
        self._weights, self._recipe, self._undecayed = weights, recipe, undecayed
        self._rate, self._momentum = torch.zeros(2, device=next(iter(weights.values())).device)
        self.state = {
            f"momentum/{name}": torch.zeros_like(weight) for name, weight in weights.items()
        }

    def follow_schedule(self, share: float) -> None:
        recipe = self._recipe
        self._rate.fill_(recipe.learning_rate * share)
        if recipe.lowest_momentum is not None:
            self._momentum.fill_(
                recipe.momentum - share * (recipe.momentum - recipe.lowest_momentum)
            )

    @torch.no_grad()
    def step(self, gradients: Mapping[str, Tensor]) -> None:
        if not gradients:
            return
        velocity = [self.state[f"momentum/{name}"] for name in gradients]
        self._apply_momentum(velocity)
        self._add_gradients(velocity, gradients)
        direction = velocity
        if self._recipe.nesterov:
            direction = [tensor.clone() for tensor in velocity]
            self._apply_momentum(direction)
            self._add_gradients(direction, gradients)
        weights = [self._weights[name] for name in gradients]
        torch._foreach_sub_(weights, torch._foreach_mul(direction, self._rate))

    def _apply_momentum(self, tensors: list[Tensor]) -> None:
        if self._recipe.lowest_momentum is None:
            torch._foreach_mul_(tensors, self._recipe.momentum)
        else:
            torch._foreach_mul_(tensors, self._momentum)

    def _add_gradients(self, tensors: list[Tensor], gradients: Mapping[str, Tensor]) -> None:
        """Add the gradients of the loss, and then those of the weight decay."""
        torch._foreach_add_(tensors, list(gradients.values()))
        named = zip(gradients, tensors, strict=True)
        if decayed := {name: tensor for name, tensor in named if name not in self._undecayed}:
            weights = [self._weights[name] for name in decayed]
            torch._foreach_add_(list(decayed.values()), weights, alpha=self._recipe.weight_decay)


class Adam:
    """Wraps torch's Adam, with the recipe's `momentum` as the first beta.

    The state is allocated before the first step, so that a resumed run can copy into it.
    """

    replayable: ClassVar[bool] = False
    algorithm: ClassVar[type[torch.optim.Adam]] = torch.optim.Adam

    def __init__(
        self, weights: Mapping[str, Tensor], recipe: Recipe, undecayed: Collection[str] = ()
    ) -> None:
        self._weights, self._peak = weights, recipe.learning_rate
        decayed = [weight for name, weight in weights.items() if name not in undecayed]
        exempt = [weight for name, weight in weights.items() if name in undecayed]
        groups: list[dict[str, Any]] = [
            {"params": decayed},
            {"params": exempt, "weight_decay": 0.0},
        ]
        self._adam = self.algorithm(
            groups,
            betas=(float(recipe.momentum), float(recipe.second_beta)),
            weight_decay=recipe.weight_decay,
        )
        self.state: dict[str, Tensor] = {}
        for name, weight in weights.items():
            moments = {key: torch.zeros_like(weight) for key in ("exp_avg", "exp_avg_sq")}
            self._adam.state[weight] = weight_state = moments | {"step": torch.zeros(())}
            self.state |= {f"{key}/{name}": tensor for key, tensor in weight_state.items()}

    def follow_schedule(self, share: float) -> None:
        for group in self._adam.param_groups:
            group["lr"] = self._peak * share

    def step(self, gradients: Mapping[str, Tensor]) -> None:
        for name, weight in self._weights.items():
            weight.grad = gradients.get(name)
        self._adam.step()
        self._adam.zero_grad()


class AdamW(Adam):
    """Wraps torch's AdamW, which decouples the weight decay (Loshchilov and Hutter 2019)."""

    algorithm = torch.optim.AdamW


def undecayed_in(network: nn.Module, kind: str) -> set[str]:
    """Name the weights that `no_decay` exempts: "norms", "biases", "vectors", or "none"."""
    names = set()
    for name, weight in network.named_parameters():
        owner, _, own_name = name.rpartition(".")
        is_exempt = {
            "norms": "Norm" in type(network.get_submodule(owner)).__name__,
            "biases": own_name == "bias",
            "vectors": weight.ndim < 2,
        }
        names |= {name} if is_exempt.get(kind) else set()
    return names


class WeightAverage:
    """Keeps a moving average of the network's weights. With a `decay` of 0 it keeps nothing."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        self._decay, self._weights = decay, dict(network.named_parameters()) if decay else {}
        self._average = {name: weight.detach().clone() for name, weight in self._weights.items()}
        self.state = {f"average/{name}": value for name, value in self._average.items()}

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Move the average towards the current weights.

        The decay starts low, so that the untrained weights are soon forgotten.
        """
        if self._average:
            decay = min(self._decay, (1 + step) / (10 + step))
            torch._foreach_lerp_([*self._average.values()], [*self._weights.values()], 1 - decay)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Give the network the averaged weights within this context.

        Batch norms keep their current running statistics.
        """
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for name, average in self._average.items():
            live = self._weights[name].clone()
            self._weights[name].copy_(average)
            average.copy_(live)

"""Wraps a plain function `(model, images, labels)`, such as another library's, as an attack."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor, nn

from robustlens.attacks.base import Attack
from robustlens.models.fast_copies.choosing import FastCopies, FastCopy
from robustlens.runtime.modes import private_random_state, restore_modes, seed_global_state
from robustlens.runtime.plugins import check_call, takes


@dataclass(frozen=True)
class FunctionAttack(Attack):
    """A `FunctionAttack` calls a user's `function` with the keyword `arguments`.

    If the arguments include `eps`, no pixel may move further than `eps`.
    """

    function: Callable[..., Tensor]
    arguments: Mapping[str, Any]

    @property
    def eps(self) -> Any:
        return self.arguments.get("eps")

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.arguments)

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        generator_keyword = {"generator": generator} if takes(self.function, "generator") else {}
        modes = [(module, module.training) for module in model.modules()]
        # Other libraries draw from torch's own generator, and set the model's mode as they need.
        with private_random_state(images.device), torch.enable_grad():
            seed_global_state(generator, images.device)
            adversarial = self.function(
                model, images.clone(), labels, **self.arguments, **generator_keyword
            )
        restore_modes(modes)
        return adversarial.detach() if isinstance(adversarial, Tensor) else adversarial

    def _choose_fast_copy(self, copies: FastCopies, images: Tensor) -> FastCopy:
        """Use the model itself, because a user's function may read any part of it."""
        return copies.of(copies.model)


def plugin_attack(code: Any, name: str, keywords: Mapping[str, Any]) -> Attack:
    """Build an attack from a user's `Attack` subclass, `Attack` instance or function."""
    if isinstance(code, Attack):
        return code
    if isinstance(code, type) and issubclass(code, Attack):
        check_call(code, name, "", keywords)
        return code(**keywords, name=name)
    generator_keyword = {"generator": None} if takes(code, "generator") else {}
    check_call(code, name, "model images labels", {**keywords, **generator_keyword})
    return FunctionAttack(code, keywords, name=name)

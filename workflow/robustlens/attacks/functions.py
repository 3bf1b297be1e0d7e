"""A plain function `(model, images, labels)` as an attack, such as another library's."""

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
    """If `arguments` hold an `eps`, no pixel may move further than that."""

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
        offered = {"generator": generator} if takes(self.function, "generator") else {}
        modes = [(module, module.training) for module in model.modules()]
        # Other libraries draw from torch's own generator, and set the model's mode as they need.
        with private_random_state(images.device), torch.enable_grad():
            seed_global_state(generator, images.device)
            found = self.function(model, images.clone(), labels, **self.arguments, **offered)
        restore_modes(modes)
        return found.detach() if isinstance(found, Tensor) else found

    def _form(self, forms: FastCopies, images: Tensor) -> FastCopy:
        return forms.of(forms.model)


def plugin_attack(code: Any, name: str, keywords: Mapping[str, Any]) -> Attack:
    """From a class that derives from `Attack`, an instance of one, or a function."""
    if isinstance(code, Attack):
        return code
    if isinstance(code, type) and issubclass(code, Attack):
        check_call(code, name, "", keywords)
        return code(**keywords, name=name)
    offered = {"generator": None} if takes(code, "generator") else {}
    check_call(code, name, "model images labels", {**keywords, **offered})
    return FunctionAttack(code, keywords, name=name)

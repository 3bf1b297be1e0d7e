"""Auto-PGD on the cross-entropy (Croce and Hein 2020), through pyautoattack."""

from dataclasses import dataclass

import torch
from pyautoattack.autopgd_base import APGDAttack
from torch import Generator, Tensor, nn

from robustlens.attacks.norm_balls import LinfBounded
from robustlens.errors import RobustlensError
from robustlens.runtime import private_random_state


@dataclass(frozen=True)
class ApgdCe(LinfBounded):
    """Returns a misclassified iterate if there was one, and else the one of highest loss.

    The library's own entry point returns the clean image where it fails, which would pass clean
    activations off as adversarial ones.
    """

    steps: int = 100

    def perturb(
        self, model: nn.Module, images: Tensor, labels: Tensor, generator: Generator
    ) -> Tensor:
        if self.steps < 1:
            raise RobustlensError("APGD needs at least one step.")
        seed = int(torch.randint(2**62, (), generator=generator, device=generator.device))
        apgd = APGDAttack(
            model, self.steps, "Linf", eps=self.eps, seed=seed, loss="ce", device=images.device
        )
        with private_random_state(images.device):
            torch.default_generator.manual_seed(seed)  # the library draws its start on the CPU
            apgd.init_hyperparam(images)
            highest_loss, withstood, _, misclassified = apgd.attack_single_run(images, labels)
        return torch.where(withstood.bool().view(-1, 1, 1, 1), highest_loss, misclassified).detach()

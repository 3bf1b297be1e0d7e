"""Adam (Kingma and Ba 2015) on one tensor.

torch.optim imports the compiler on first use, which takes longer than a whole distillation.
"""

import math

import torch
from torch import Tensor

DECAYS = (0.9, 0.999)
EPSILON = 1e-8


class Adam:
    def __init__(self, variable: Tensor, rate: float) -> None:
        self._variable, self._rate, self._steps = variable.detach(), rate, 0
        self._mean, self._square = torch.zeros_like(variable), torch.zeros_like(variable)

    def step(self, gradient: Tensor) -> None:
        """Moves the variable in place."""
        self._steps += 1
        first, second = DECAYS
        self._mean.lerp_(gradient, 1 - first)
        self._square.mul_(second).addcmul_(gradient, gradient, value=1 - second)
        scale = self._square.sqrt().div_(math.sqrt(1 - second**self._steps)).add_(EPSILON)
        self._variable.addcdiv_(self._mean, scale, value=-self._rate / (1 - first**self._steps))

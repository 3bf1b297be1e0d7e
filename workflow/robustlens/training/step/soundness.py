"""Checks on a small problem that a device's faster training steps agree with its plain step."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from torch import Tensor

from robustlens.datasets.images import Images
from robustlens.errors import RobustlensError
from robustlens.runtime.hardware.memory import is_out_of_memory
from robustlens.runtime.hardware.replay import WARM_UP_CALLS
from robustlens.runtime.modes import in_true_float32, private_generators
from robustlens.runtime.progress import logger
from robustlens.specs import Attack, Dataset, Model, Objective, Recipe
from robustlens.training.run.trainer import Speedups, Trainer

BATCH, STEPS = 16, WARM_UP_CALLS + 3
# Nothing in a step is random, and the rate is so low that rounding does not grow from step to step.
PROBLEM = Model(
    Dataset("noise"),
    "wrn-10-1",
    Recipe(1, BATCH, "cosine", 1e-3, 0.9, 0, 1, augment=False),
    Objective("pgd", Attack("bim", 0.01, 2), clean_weight=0.5),
    revision=0,
)
# Tolerances: the largest relative l2 error in the total change of the weights.
IN_FLOAT32, IN_BFLOAT16 = 0.05, 0.35
FAULTY_GPU_ADVICE = (
    "Update the GPU's driver and PyTorch, or use another node, and tell its administrators."
)
FALLBACK_NOTE = "Long trainings detect this, and use the plain step."
SPEEDUPS = {
    "replays": ("A replayed step", f"{FALLBACK_NOTE} A newer driver or PyTorch may mend it."),
    "compiles": (
        "A compiled step",
        f"{FALLBACK_NOTE} Compiling needs a GPU that Triton supports, gcc and Python's headers.",
    ),
    "bfloat16": ("A step in bfloat16", f"{FALLBACK_NOTE} {FAULTY_GPU_ADVICE}"),
}


@dataclass(frozen=True)
class Outcome:
    """An `Outcome` is the result of comparing one kind of training step with a reference.

    `gap` is the relative error from the reference. It is None if the check could not run, and
    `cause` then says why.
    """

    name: str
    reference: str
    gap: float | None
    tolerance: float
    remedy: str
    cause: str = ""

    @property
    def agrees(self) -> bool:
        return self.gap is not None and self.gap <= self.tolerance

    @property
    def evidence(self) -> str:
        """Return a sentence that tells the user the result."""
        if self.gap is None:
            return f"{self.name} cannot run here ({self.cause})."
        verdict = "agrees with" if self.agrees else "gives other numbers than"
        apart = f"{self.gap:.1e} apart, where {self.tolerance:g} is allowed"
        return f"{self.name} {verdict} {self.reference}: {apart}."


def check_plain_step(device: torch.device) -> Outcome:
    """Compare eager float32 training on `device` with the same training on the CPU."""
    gap = _relative_error(
        _weight_change(device, Speedups()), _weight_change(torch.device("cpu"), Speedups())
    )
    return Outcome("A training step", "the CPU's", gap, IN_FLOAT32, FAULTY_GPU_ADVICE)


def check_speedup(device: torch.device, key: str) -> Outcome:
    """Compare training with and without one speed-up. `key` names a field of `Speedups`."""
    (name, remedy), tolerance = SPEEDUPS[key], IN_BFLOAT16 if key == "bfloat16" else IN_FLOAT32
    plain, gap, cause = _weight_change(device, Speedups()), None, ""
    try:
        gap = _relative_error(_weight_change(device, Speedups(**{key: True})), plain)
    except Exception as error:  # Compilers and drivers fail in many ways.
        if is_out_of_memory(error):
            raise
        cause = str(getattr(error, "inner_exception", error)).strip().partition("\n")[0][:200]
    return Outcome(name, "the eager one in float32", gap, tolerance, remedy, cause)


@cache
def sound_speedups(device: torch.device, wanted: Speedups) -> Speedups:
    """Return the `wanted` speed-ups that pass their checks on `device`.

    A device whose plain step disagrees with the CPU's is refused.
    """
    if not (plain := check_plain_step(device)).agrees:
        raise RobustlensError(f"{plain.evidence} {plain.remedy}")
    for key in (key for key in SPEEDUPS if getattr(wanted, key)):
        if not (outcome := check_speedup(device, key)).agrees:
            logger.warning("%s Training goes on without it.", outcome.evidence)
            wanted = replace(wanted, **{key: False})
    return wanted


def _weight_change(device: torch.device, speedups: Speedups) -> Tensor:
    """Train `PROBLEM` for a few steps, and return the change of all weights as one vector."""
    pixels = np.random.RandomState(0).randint(0, 256, (BATCH * STEPS, 4, 4, 3), np.uint8)
    pixels, ids = pixels.repeat(8, 1).repeat(8, 2), np.arange(len(pixels))
    data = Images(pixels, ids % 10, ids, tuple("0123456789"), False, "")
    with private_generators(device), in_true_float32():
        trainer = Trainer(PROBLEM, data, device, speedups)
        before = _weights_of(trainer)
        trainer.train_epoch(1, lambda: None)
    return _weights_of(trainer) - before


def _weights_of(trainer: Trainer) -> Tensor:
    return torch.cat(
        [weight.detach().cpu().double().flatten() for weight in trainer.network.parameters()]
    )


def _relative_error(actual: Tensor, expected: Tensor) -> float:
    return float(((actual - expected).norm() / expected.norm()).nan_to_num(torch.inf, torch.inf))

"""Checks that this host's device computes what the CPU does, and says what to do if it does not."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import psutil
import torch
from torch import Generator, Tensor, nn

from robustlens import attacks
from robustlens.analyses.comparison import compare
from robustlens.attacks.search.losses import margins_of
from robustlens.gpu_choice import query_gpus, visible_gpus
from robustlens.models.networks.building import build
from robustlens.runtime.hardware.devices import best_device, why_no_gpu
from robustlens.runtime.hardware.memory import GB
from robustlens.runtime.modes import measuring, private_random_state
from robustlens.storage.provenance import hardware
from robustlens.training.run.trainer import COMPILE_FROM_STEPS, Speedups
from robustlens.training.step.soundness import (
    FAULTY_GPU_ADVICE,
    Outcome,
    check_plain_step,
    check_speedup,
)

REFERENCE = "the CPU in float64"
NO_KERNEL = "For a V100 or an older GPU, install a build of PyTorch for CUDA 12."


@dataclass
class Examination:
    """An `Examination` holds the lines that `robustlens doctor` prints, and its overall verdict."""

    lines: list[str] = field(default_factory=list)
    is_sound: bool = True

    def note(self, outcome: Outcome, is_optional: bool = False) -> None:
        """Add a check's outcome and, unless it agrees with its reference, the remedy.

        An optional check that cannot run is no failure, since training does without that speedup.
        """
        is_absent = is_optional and outcome.gap is None
        verdict = "ok" if outcome.agrees else "absent" if is_absent else "FAILED"
        self.is_sound &= outcome.agrees or is_absent
        self.lines.append(f"{verdict:<7} {outcome.evidence}")
        self.lines += [] if outcome.agrees else [f"{'':<7} {outcome.remedy}"]


def examine(wants_gpu: bool) -> Examination:
    """Check the best device's measurements, and on a GPU its training step and speedups too.

    It is a failure if PyTorch finds no GPU although `wants_gpu` is true or the driver shows one.
    """
    examination = Examination(list(_facts(device := best_device())))
    if device.type != "cuda" and (wants_gpu or visible_gpus()):
        examination.note(Outcome("The GPU", "", None, 0, why_no_gpu(), "PyTorch finds none"))
        return examination
    try:
        with private_random_state(device):
            for outcome in _check_measurements(device):
                examination.note(outcome)
        if device.type == "cuda":
            examination.note(check_plain_step(device))
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
        remedy = NO_KERNEL if "no kernel image" in cause else FAULTY_GPU_ADVICE
        examination.note(Outcome("A network", "", None, 0, remedy, cause))
        return examination
    for key, is_used in vars(Speedups.usual(device, COMPILE_FROM_STEPS)).items():
        if is_used:
            examination.note(check_speedup(device, key), is_optional=True)
    return examination


def _facts(device: torch.device) -> Iterator[str]:
    """Yield lines that describe the device, the driver, PyTorch and the memory."""
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    memory = f"{psutil.virtual_memory().total / GB:,.1f} GB on the host"
    name = f"the CPU ({hardware()}), {torch.get_num_threads()} threads"
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        name = f"{gpu.name}, compute capability {gpu.major}.{gpu.minor}"
        memory = f"{gpu.total_memory / GB:,.1f} GB on the GPU, {memory}"
    native = "with" if Speedups.usual(device, 0).bfloat16 else "without"
    yield f"Device: {name}, {native} native bfloat16"
    yield f"Driver: {next(iter(query_gpus('driver_version')), 'none found')}"
    yield f"PyTorch: {torch.__version__}, {build}"
    yield f"Memory: {memory}"


@torch.no_grad()
def _check_measurements(device: torch.device) -> Iterator[Outcome]:
    """Compare logits, CKA, PGD and APGD on `device` with the same on the CPU in float64."""
    torch.default_generator.manual_seed(0)
    network, images = build("wrn-16-1").eval(), torch.rand(16, 3, 32, 32)
    reference, on_device = copy.deepcopy(network).double(), copy.deepcopy(network).to(device)
    labels = reference(images.double()).argmax(1)

    def logits(model: nn.Module, inputs: Tensor) -> Tensor:
        with measuring(model):
            return torch.as_tensor(model(inputs)).cpu()

    def similarity(model: nn.Module, inputs: Tensor) -> Tensor:
        return torch.from_numpy(np.asarray(compare(model, model, inputs, progress=False).values))

    def attacking(name: str) -> Callable[[nn.Module, Tensor], Tensor]:
        def loss_of_margin(model: nn.Module, inputs: Tensor) -> Tensor:
            attack = attacks.make(name, eps=0.5 / 255, steps=3)
            adversarial = attack(model, inputs, labels, Generator().manual_seed(0)).cpu().double()
            before, after = (
                margins_of(reference(batch), labels) for batch in (images.double(), adversarial)
            )
            return (before - after).sum()

        return loss_of_margin

    for name, measure, tolerance in (
        ("A network's output", logits, 1e-4),
        ("CKA", similarity, 1e-4),
        ("PGD", attacking("linf"), 0.1),
        ("APGD", attacking("apgd-ce"), 0.1),
    ):
        actual, expected = (
            measure(on_device, images.to(device)),
            measure(reference, images.double()),
        )
        gap = ((actual - expected).abs().max() / expected.abs().max()).nan_to_num(torch.inf)
        yield Outcome(name, REFERENCE, float(gap), tolerance, FAULTY_GPU_ADVICE)

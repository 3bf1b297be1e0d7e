"""Measures briefly how long each kind of operation takes on this device."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import nn

from robustlens import attacks, specs
from robustlens.attacks.masking.detection import has_gradient
from robustlens.attacks.search.losses import lead
from robustlens.attacks.search.victim import Victim
from robustlens.datasets.images import Images
from robustlens.evaluation.pools import POOLED_ON_A_GPU
from robustlens.identity.sources import importing_from_here
from robustlens.models.fast_copies.choosing import FastCopies, fastest_copy
from robustlens.models.heads.wrappers import Encoder
from robustlens.pipeline.planning.costs import Operation
from robustlens.pipeline.planning.sizes import network_of, size_at
from robustlens.runtime.modes import measuring, private_generators
from robustlens.runtime.reading.inputs import with_accepted_channels
from robustlens.training.run.trainer import Trainer

# On a CPU, a timed batch is cut to about this many forward FLOPs, so wide networks are timed fast.
CPU_FLOPS = 2e10
STEPS = 2  # of an attack that is timed


@cache
def seconds_per_operation(operation: Operation, device: torch.device) -> float:
    """Measure the seconds that one `operation` takes on `device`."""
    with private_generators(device), importing_from_here():
        match operation.kind:
            case "training":
                return _training(operation, device)
            case "searching" | "measuring":
                return _measuring(operation, device)
            case "rendering":
                trivial = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
                return _attack_step(str(operation.subject), trivial, operation, device)
            case "product":
                matrix = torch.ones(1024, 1024, device=device)
                return _timed(lambda: float((matrix @ matrix)[0, 0])) / (2 * 1024**3)
            case "elementwise":
                values = np.ones(2**22, np.float32)
                return _timed(lambda: 2 * values.astype(np.float64) + values) / len(values)


@cache
def seconds_to_start(with_torch: bool) -> float:
    """Measure the seconds that a job takes to start Python and import its stage."""
    stage = "evaluate_attack" if with_torch else "plot_figure"
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-P", "-c", f"import robustlens.pipeline.stages.{stage}"], check=True
    )
    return time.perf_counter() - started


def _timed(work: Callable[[], object]) -> float:
    """Return the seconds that `work` takes: the faster of two runs, after a run to warm up.

    `work` must itself wait for the device to finish.
    """
    durations = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        durations.append(time.perf_counter() - started)
    return min(durations[1:])


def _batch_size(operation: Operation, device: torch.device) -> int:
    usual_size = 128 if operation.side <= 64 else 32
    if device.type == "cuda" or operation.kind == "rendering":
        return usual_size
    return int(np.clip(CPU_FLOPS / size_at(operation.subject, operation.side).flops, 4, usual_size))


def _attack_step(
    name: str, network: nn.Module, operation: Operation, device: torch.device
) -> float:
    """Measure the seconds that one step of the named attack takes for one image."""
    count, attack = _batch_size(operation, device), attacks.make(name, steps=STEPS)
    images = torch.rand(count, 1, operation.side, operation.side, device=device).repeat(1, 3, 1, 1)
    images = images.contiguous(memory_format=torch.channels_last)
    labels = torch.zeros(count, dtype=torch.long, device=device)
    return _timed(lambda: float(attack(network, images, labels).sum())) / (count * STEPS)


def _measuring(operation: Operation, device: torch.device) -> float:
    """Measure the seconds of one image's forward or backward pass in evaluation mode."""
    network = network_of(operation.subject).to(device).eval().requires_grad_(False)
    count, side = _batch_size(operation, device), operation.side
    count *= POOLED_ON_A_GPU if device.type == "cuda" else 1
    images = with_accepted_channels(
        network, torch.rand(count, 1, side, side, device=device).repeat(1, 3, 1, 1)
    )
    embedding, labels = Encoder(network), torch.zeros(count, dtype=torch.long, device=device)
    # The embedding is timed, because every network has one and it costs as much as the logits.
    with measuring(network):
        fast_copy = fastest_copy(embedding, images, may_round=operation.kind == "searching")
        victim = Victim(embedding, FastCopies(embedding).of(fast_copy.network))
        if not has_gradient(embedding, images):
            return _timed(lambda: float(victim.logits(images).sum())) / count
        return _timed(lambda: float(victim.loss_gradients(images, lead, labels)[2].sum())) / (
            2 * count
        )


def _training(operation: Operation, device: torch.device) -> float:
    """Measure the seconds of one image's pass in training, where a step counts as three passes."""
    batch, side = _batch_size(operation, device), operation.side
    count = batch * (8 if device.type == "cuda" else 1)  # enough steps to record a CUDA graph
    pixels = (
        np.random.default_rng(0).integers(0, 256, (count, side, side, 1), np.uint8).repeat(3, 3)
    )
    ids = np.arange(count)
    data = Images(pixels, ids % 2, ids, tuple("0123456789"), True, "")
    recipe = specs.Recipe(1, batch, "cosine", 1e-4, 0.9, 0, 1)
    dataset = specs.Dataset("noise", size=side, own=specs.OwnImages("", complete=False))
    spec, network = (
        specs.Model(dataset, "", recipe, specs.Objective(), 0),
        network_of(operation.subject),
    )
    trainer = Trainer(spec, data, device, network=network)
    return _timed(lambda: trainer.train_epoch(1, lambda: None)) / (3 * count)

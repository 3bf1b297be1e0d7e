"""Times contenders in turn, each run in a fresh process with the same threads and inputs."""

import json
import os
import statistics
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from isolation import in_a_fresh_process, peak_gibibytes
from race_sizes import CHOSEN, RECORD

from robustlens.datasets.public import digits
from robustlens.models.networks.building import build
from robustlens.runtime.hardware.devices import best_device, has_bfloat16, to_float_images


@dataclass(frozen=True)
class Timing:
    seconds: float
    gibibytes: float
    answer: object

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.gibibytes:.2f} GiB"


def race(*contenders, runs=CHOSEN.runs):
    """Time each contender `runs` times, and return its median `Timing`.

    A contender is a function that prepares its inputs and returns the work that is timed.
    """
    rounds = [
        [in_a_fresh_process(_run, contender) for contender in contenders] for _ in range(runs)
    ]
    return [
        Timing(
            statistics.median(run.seconds for run in timings),
            statistics.median(run.gibibytes for run in timings),
            timings[-1].answer,
        )
        for timings in zip(*rounds, strict=True)
    ]


def _run(contender):
    work, started = contender(), time.perf_counter()
    answer = work()
    seconds = time.perf_counter() - started
    return Timing(seconds, peak_gibibytes(), answer)


def report(work, ours, peers, target, *remarks):
    """Print our time beside the fastest peer's, then the others'. `peers` maps names to timings."""
    (peer_name, peer), *slower = sorted(peers.items(), key=lambda named: named[1].seconds)
    others = (f"{name}: {timing}, {timing.seconds / ours.seconds:.2f}x" for name, timing in slower)
    ratio, remarks = peer.seconds / ours.seconds, (*others, *remarks)
    verdict = "" if target is None else f" ({'meets' if ratio >= target else 'MISSES'} {target}x)"
    print(f"{work}\n  ours: {ours}\n  {peer_name}: {peer}\n  ratio: {ratio:.2f}x{verdict}")
    print("".join(f"  {remark}\n" for remark in remarks), flush=True)
    if RECORD in os.environ:
        seconds = {"ours": ours.seconds, "theirs": peer.seconds}
        row = {"work": work, "peer": peer_name, **seconds, "target": target, "remarks": remarks}
        with Path(os.environ[RECORD]).open("a") as file:
            print(json.dumps(row), file=file)


def target_here(with_bfloat16, without, on_a_gpu):
    device = best_device()
    return on_a_gpu if device.type == "cuda" else with_bfloat16 if has_bfloat16(device) else without


def fastest_dtype():
    return torch.bfloat16 if has_bfloat16(best_device()) else torch.float32


def autocast():
    """Autocast to bfloat16 only where it is native, as a careful user would."""
    device = best_device()
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


def plain_pgd(model, images, labels, eps, step_size, steps):
    """Run PGD as a user would write it by hand for speed, on a model that is channels-last."""
    images = images.contiguous(memory_format=torch.channels_last)
    low, high = (images - eps).clamp_min(0), (images + eps).clamp_max(1)
    points = (images + torch.empty_like(images).uniform_(-eps, eps)).clamp(low, high)
    for _ in range(steps):
        with autocast():
            loss = F.cross_entropy(model(points.requires_grad_()), labels)
        (gradient,) = torch.autograd.grad(loss, points)
        points = (points.detach() + step_size * gradient.sign()).clamp(low, high)
    return points


def distance_to_limit(timing, operations):
    """Describe how far a timing is from the least time that its arithmetic needs.

    `operations` maps a dtype to the floating-point operations done in it.
    """
    limit = sum(count / product_rate(dtype) for dtype, count in operations.items())
    parts = (
        f"{count / 1e9:,.0f} GFLOP at {product_rate(dtype) / 1e9:,.0f} GFLOP/s in {dtype}"
        for dtype, count in operations.items()
    )
    return f"limit: {limit:.2f} s ({', '.join(parts)}); we take {timing.seconds / limit:.2f}x that"


@cache
def product_rate(dtype):
    """Return the best FLOP/s of a large matrix product through any of the libraries that we use."""
    device = best_device().type
    side = 2048 if device == "cpu" else 8192
    left, right = torch.randn(2, side, side, device=device).to(dtype)
    products = [lambda: float((left @ right)[0, 0])]
    if dtype != torch.bfloat16 and device == "cpu":
        products.append(lambda: left.numpy() @ right.numpy())
    if dtype != torch.float64 and device == "cpu":  # oneDNN, which runs the convolutions
        rows, weights = left.to_mkldnn(), right.to_mkldnn()
        products.append(lambda: F.linear(rows, weights))
    durations = []
    for product in products:
        for _ in range(5):
            started = time.perf_counter()
            product()
            durations.append(time.perf_counter() - started)
    return 2 * side**3 / min(durations)


def some_images(count):
    pixels, labels = digits.generate(count, 32, seed=0).train
    return to_float_images(torch.from_numpy(pixels)).contiguous(), torch.from_numpy(labels)


def some_network(arch, seed=0):
    """Build a random network, with batch norms fitted to images so every layer has unit scale."""
    torch.manual_seed(seed)
    network = build(arch)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        network(some_images(16)[0])
    return network.eval()

"""Contenders take turns, each run in a fresh process with the same threads and the same inputs."""

import statistics
import time
from dataclasses import dataclass
from functools import cache

import torch
from isolation import in_a_fresh_process, peak_gibibytes

from robustlens.datasets import digits
from robustlens.models.architectures import build
from robustlens.runtime.devices import to_float_images

RUNS = 3


@dataclass(frozen=True)
class Timing:
    seconds: float
    gibibytes: float
    answer: object

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.gibibytes:.2f} GiB"


def race(*contenders, runs=RUNS):
    """A contender prepares its inputs and returns the work that is timed. Gives medians."""
    rounds = [[in_a_fresh_process(_run, one) for one in contenders] for _ in range(runs)]
    return [
        Timing(
            statistics.median(run.seconds for run in own),
            statistics.median(run.gibibytes for run in own),
            own[-1].answer,
        )
        for own in zip(*rounds, strict=True)
    ]


def _run(contender):
    work, started = contender(), time.perf_counter()
    answer = work()
    seconds = time.perf_counter() - started
    return Timing(seconds, peak_gibibytes(), answer)


def report(work, ours, peer, peer_name, target, *remarks):
    ratio = peer.seconds / ours.seconds
    verdict = "" if target is None else f" ({'meets' if ratio >= target else 'MISSES'} {target}x)"
    print(f"{work}\n  ours: {ours}\n  {peer_name}: {peer}\n  ratio: {ratio:.2f}x{verdict}")
    print("".join(f"  {remark}\n" for remark in remarks), flush=True)


def distance_to_limit(timing, operations):
    """`operations` maps a dtype to the floating-point operations done in it."""
    limit = sum(count / product_rate(dtype) for dtype, count in operations.items())
    parts = (
        f"{count / 1e9:,.0f} GFLOP at {product_rate(dtype) / 1e9:,.0f} GFLOP/s in {dtype}"
        for dtype, count in operations.items()
    )
    return f"limit: {limit:.2f} s ({', '.join(parts)}); we take {timing.seconds / limit:.2f}x that"


@cache
def product_rate(dtype):
    """The best rate of a large matrix product through any of the libraries that we use."""
    device = "cuda" if dtype == torch.bfloat16 and torch.cuda.is_available() else "cpu"
    side = 2048 if device == "cpu" else 8192
    left, right = torch.randn(2, side, side, device=device).to(dtype)
    products = [lambda: float((left @ right)[0, 0])]
    if dtype != torch.bfloat16:
        products.append(lambda: left.numpy() @ right.numpy())
    if dtype != torch.float64 and device == "cpu":  # oneDNN, which runs the convolutions
        rows, weights = left.to_mkldnn(), right.to_mkldnn()
        products.append(lambda: torch.nn.functional.linear(rows, weights))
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
    """Random weights, with batch norms fitted to the images so that every layer has unit scale."""
    torch.manual_seed(seed)
    network = build(arch)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        network(some_images(16)[0])
    return network.eval()

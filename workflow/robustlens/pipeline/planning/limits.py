"""Refuses a run that cannot fit in memory or on disk, before any of its jobs starts."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

import psutil

from robustlens.errors import RobustlensError
from robustlens.gpu_choice import smallest_gpu, visible_gpus
from robustlens.pipeline.inspection.status import fraction_left
from robustlens.pipeline.planning.costs import cost_of
from robustlens.pipeline.planning.resources import gpus, memory_bytes
from robustlens.runtime.hardware.memory import GB, GPU_RESERVE, REFUSAL_FACTOR
from robustlens.settings import Settings
from robustlens.specs import RESULTS, Result


def free_disk() -> int:
    """Return the free bytes on the disk that holds the results."""
    return shutil.disk_usage(RESULTS if RESULTS.exists() else ".").free


def check_limits(pending: Sequence[Result], settings: Settings, on_this_host: bool) -> None:
    """Raise an error if the pending jobs need more GPUs, memory or disk than there is.

    A cluster's nodes are unknown, so on a cluster memory is checked only against the limits that
    the config states.
    """
    costs, limits = [(result, cost_of(result)) for result in pending], settings.limits
    memory = GB * limits.memory_gb if limits.memory_gb else float("inf")
    if on_this_host and not limits.memory_gb:
        memory = psutil.virtual_memory().total
    has_gpu = settings.device == "cuda" or not on_this_host or bool(visible_gpus())
    gpu_memory = GB * limits.gpu_memory_gb if limits.gpu_memory_gb else float("inf")
    if has_gpu and on_this_host and not limits.gpu_memory_gb:
        gpu_memory = smallest_gpu()
    gpu_count = len(visible_gpus()) if on_this_host else 0
    for result, cost in costs:
        if 0 < gpu_count < (gpus_needed := gpus(result, settings)):
            raise RobustlensError(
                f"{result.path} is to be trained on {gpus_needed} GPUs, and this host shows "
                f"{gpu_count}. Lower its `gpus`, which changes no model's name."
            )
        least_gpu_memory = GPU_RESERVE + cost.min_gpu_memory
        if has_gpu and gpus(result, settings) and least_gpu_memory > REFUSAL_FACTOR * gpu_memory:
            raise RobustlensError(
                f"{result.path} would need about {least_gpu_memory / GB:,.1f} GB on its GPU, "
                f"which has {gpu_memory / GB:,.1f} GB. Lower {cost.setting or 'its size'}, or set "
                "limits.gpu_memory_gb if more is available."
            )
        needed = memory_bytes(cost, on_gpu=False)
        if has_gpu and gpus(result, settings):
            needed -= cost.device_memory
        if needed > memory:
            raise RobustlensError(
                f"{result.path} would need about {needed / GB:,.1f} GB of memory, and there are "
                f"{memory / GB:,.1f} GB. Lower {cost.setting or 'its size'}, or set "
                "limits.memory_gb if more is available."
            )
    disk_space = GB * limits.disk_gb if limits.disk_gb else free_disk()
    new_results = [
        (result, replace(cost, disk=fraction_left(result) * cost.disk))
        for result, cost in costs
        if not result.path.exists()
    ]
    if (needed := sum(cost.disk for _, cost in new_results)) > disk_space:
        result, cost = max(new_results, key=lambda pair: pair[1].disk)
        raise RobustlensError(
            f"These jobs would write about {needed / GB:,.1f} GB, and there is room for "
            f"{disk_space / GB:,.1f} GB. The largest is {result.path} "
            f"({cost.disk / GB:,.1f} GB). Free space (`robustlens clean`), build fewer targets, "
            f"lower {cost.setting}, or set limits.disk_gb if more is available."
        )

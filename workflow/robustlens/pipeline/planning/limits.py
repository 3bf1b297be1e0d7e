"""Work that cannot fit is refused before any of it starts."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

import psutil

from robustlens.errors import RobustlensError
from robustlens.gpu_choice import smallest_gpu, visible_gpus
from robustlens.pipeline.inspection.status import share_left
from robustlens.pipeline.planning.costs import cost_of
from robustlens.pipeline.planning.resources import gpus, memory_bytes
from robustlens.runtime.hardware.memory import FAR_OVER, GB, GPU_RESERVE
from robustlens.settings import Settings
from robustlens.specs import RESULTS, Result


def free_disk() -> int:
    return shutil.disk_usage(RESULTS if RESULTS.exists() else ".").free


def check_limits(pending: Sequence[Result], settings: Settings, on_this_host: bool) -> None:
    """A cluster's nodes are unknown, so there memory is checked only against a stated limit."""
    costs, limits = [(result, cost_of(result)) for result in pending], settings.limits
    memory = GB * limits.memory_gb if limits.memory_gb else float("inf")
    if on_this_host and not limits.memory_gb:
        memory = psutil.virtual_memory().total
    has_gpu = settings.device == "cuda" or not on_this_host or bool(visible_gpus())
    card = GB * limits.gpu_memory_gb if limits.gpu_memory_gb else float("inf")
    if has_gpu and on_this_host and not limits.gpu_memory_gb:
        card = smallest_gpu()
    cards = len(visible_gpus()) if on_this_host else 0
    for result, cost in costs:
        if 0 < cards < (wanted := gpus(result, settings)):
            raise RobustlensError(
                f"{result.path} is to be trained on {wanted} GPUs, and this host shows {cards}. "
                "Lower its `gpus`, which changes no model's name."
            )
        least = GPU_RESERVE + cost.least_on_gpu
        if has_gpu and gpus(result, settings) and least > FAR_OVER * card:
            raise RobustlensError(
                f"{result.path} would need about {least / GB:,.1f} GB on its GPU, which has "
                f"{card / GB:,.1f} GB. Lower {cost.setting or 'its size'}, or set "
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
    room = GB * limits.disk_gb if limits.disk_gb else free_disk()
    new = [
        (result, replace(cost, disk=share_left(result) * cost.disk))
        for result, cost in costs
        if not result.path.exists()
    ]
    if (needed := sum(cost.disk for _, cost in new)) > room:
        result, cost = max(new, key=lambda pair: pair[1].disk)
        raise RobustlensError(
            f"These jobs would write about {needed / GB:,.1f} GB, and there is room for "
            f"{room / GB:,.1f} GB. The largest is {result.path} ({cost.disk / GB:,.1f} GB). Free "
            f"space (`robustlens clean`), build fewer targets, lower {cost.setting}, or set "
            "limits.disk_gb if more is available."
        )

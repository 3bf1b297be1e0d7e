"""Works out the GPUs, memory and time that a job requests from the scheduler."""

import math
from typing import TYPE_CHECKING

from robustlens import specs
from robustlens.pipeline.planning.costs import PROCESS_BYTES, Cost, Operation, cost_of, is_trained
from robustlens.pipeline.planning.sizes import size_at
from robustlens.runtime.hardware.memory import GB
from robustlens.specs import audits

if TYPE_CHECKING:  # Every job imports this module, and the settings take a while to import.
    from robustlens.settings import Settings

ON_GPU = (
    *(specs.Network, specs.Evaluation, specs.Extraction, specs.Distillation, specs.Inversion),
    *(audits.Audit, audits.Transfer, audits.Corruptions, audits.Certification),
)
CUDA_BYTES = 5 * GB  # of the host's memory, for CUDA's libraries and the compiler
MEMORY_MARGIN = 1.5
START_MINUTES = 20  # added to every job's time limit
# Cautious rates for an older data-centre GPU and for four CPU cores. They only size requests.
GPU_FLOPS, CPU_FLOPS = 5e12, 5e10
GPU_IMAGE_SECONDS, CPU_IMAGE_SECONDS = 3e-5, 3e-4  # the least that a pass or a rendering takes
ELEMENTWISE_SECONDS = 2e-8


def wants_gpu(result: specs.Result) -> bool:
    """Return whether the job would use a GPU if there is one.

    The job of a finished model only checks its weights, and must not queue for a GPU.
    """
    return isinstance(result, ON_GPU) and not is_trained(result)


def gpus(result: specs.Result, settings: "Settings") -> int:
    """Return the number of GPUs that the job requests."""
    return processes(result) if settings.device != "cpu" and wants_gpu(result) else 0


def processes(result: specs.Result) -> int:
    """Return the number of processes that the job runs. Only a training can have several."""
    return result.recipe.gpus if isinstance(result, specs.Model) and wants_gpu(result) else 1


def memory_bytes(cost: Cost, on_gpu: bool) -> float:
    """Return the host memory that a job of this cost needs, with or without a GPU."""
    return PROCESS_BYTES + cost.memory + (CUDA_BYTES if on_gpu else cost.device_memory)


def memory_mb(result: specs.Result, settings: "Settings", attempt: int) -> int:
    """Return the host memory to request, in MB. It grows with each attempt, up to double."""
    gpu_count = gpus(result, settings)
    needed = memory_bytes(cost_of(result), bool(gpu_count)) + max(gpu_count - 1, 0) * CUDA_BYTES
    needed *= MEMORY_MARGIN
    # A long run is also retried after timeouts and pre-emptions, so the request stops growing.
    megabytes = needed * min(1 + (attempt - 1) / 2, 2) / 1e6
    return math.ceil(min(megabytes, 1e3 * (settings.limits.memory_gb or math.inf)))


def minutes(result: specs.Result, settings: "Settings", attempt: int) -> int:
    """Return the time limit to request. It doubles with each attempt, up to the cluster's limit."""
    on_gpu = bool(gpus(result, settings))
    work = cost_of(result).work
    seconds = sum(count * _seconds(operation, on_gpu) for operation, count in work.items())
    requested = (START_MINUTES + seconds / 60) * 2 ** (attempt - 1)
    return math.ceil(min(requested, 60 * settings.cluster.longest_hours))


def _seconds(operation: Operation, on_gpu: bool) -> float:
    """Return a cautious estimate of an operation's duration, without measuring anything."""
    flops, min_seconds = (
        (GPU_FLOPS, GPU_IMAGE_SECONDS) if on_gpu else (CPU_FLOPS, CPU_IMAGE_SECONDS)
    )
    match operation.kind:
        case "training" | "searching" | "measuring":
            return min_seconds + size_at(operation.subject, operation.side).flops / flops
        case "rendering":
            return 3 * min_seconds
        case "product":
            return 1 / flops
        case "elementwise":
            return ELEMENTWISE_SECONDS

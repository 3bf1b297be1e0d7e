"""What a job asks of a scheduler."""

import math

from robustlens import specs
from robustlens.pipeline.planning.costs import PROCESS_BYTES, Cost, Operation, cost_of, is_trained
from robustlens.pipeline.planning.sizes import size_at
from robustlens.runtime.hardware.memory import GB
from robustlens.settings import Settings
from robustlens.specs import audits

ON_GPU = (
    *(specs.Network, specs.Evaluation, specs.Extraction, specs.Distillation, specs.Inversion),
    *(audits.Audit, audits.Transfer, audits.Corruptions, audits.Certification),
)
CUDA_BYTES = 5 * GB  # of the host's memory, for CUDA's libraries and the compiler
MEMORY_MARGIN = 1.5
START_MINUTES = 20
# Cautious rates for an older data-centre GPU and for four CPU cores. They only size requests.
GPU_FLOPS, CPU_FLOPS = 5e12, 5e10
GPU_IMAGE_SECONDS, CPU_IMAGE_SECONDS = 3e-5, 3e-4  # the least that a pass or a rendering takes
ELEMENTWISE_SECONDS = 2e-8


def wants_gpu(result: specs.Result) -> bool:
    """A finished model is only confirmed, and must not queue for a card."""
    return isinstance(result, ON_GPU) and not is_trained(result)


def gpus(result: specs.Result, settings: Settings) -> int:
    return processes(result) if settings.device != "cpu" and wants_gpu(result) else 0


def processes(result: specs.Result) -> int:
    return result.recipe.gpus if isinstance(result, specs.Model) and wants_gpu(result) else 1


def memory_bytes(cost: Cost, on_gpu: bool) -> float:
    return PROCESS_BYTES + cost.memory + (CUDA_BYTES if on_gpu else cost.device_memory)


def memory_mb(result: specs.Result, settings: Settings, attempt: int) -> int:
    cards = gpus(result, settings)
    needed = memory_bytes(cost_of(result), bool(cards)) + max(cards - 1, 0) * CUDA_BYTES
    needed *= MEMORY_MARGIN
    # A long run is retried for time and for pre-emption too, so memory stops growing.
    asked = needed * min(1 + (attempt - 1) / 2, 2) / 1e6
    return math.ceil(min(asked, 1e3 * (settings.limits.memory_gb or math.inf)))


def minutes(result: specs.Result, settings: Settings, attempt: int) -> int:
    on_gpu = bool(gpus(result, settings))
    work = cost_of(result).work
    seconds = sum(count * _seconds(operation, on_gpu) for operation, count in work.items())
    asked = (START_MINUTES + seconds / 60) * 2 ** (attempt - 1)
    return math.ceil(min(asked, 60 * settings.cluster.longest_hours))


def _seconds(operation: Operation, on_gpu: bool) -> float:
    flops, least = (GPU_FLOPS, GPU_IMAGE_SECONDS) if on_gpu else (CPU_FLOPS, CPU_IMAGE_SECONDS)
    match operation.kind:
        case "training" | "searching" | "measuring":
            return least + size_at(operation.subject, operation.side).flops / flops
        case "rendering":
            return 3 * least
        case "product":
            return 1 / flops
        case "elementwise":
            return ELEMENTWISE_SECONDS

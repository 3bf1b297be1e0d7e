"""Runs a stage as a job: chooses its device, records its lineage, and reports its errors."""

import os
import sys
import traceback
from collections.abc import Mapping
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.experiments.layouts import Audits, Layout
from robustlens.gpu_choice import VISIBLE, reserve_gpu
from robustlens.identity.reads import recording_reads
from robustlens.identity.sources import importing_from_here, is_users_file
from robustlens.pipeline.planning.resources import processes, wants_gpu
from robustlens.pipeline.staleness.freshness import current_lineage, record_path, upstream_paths
from robustlens.pipeline.staleness.revisions import plugins_of
from robustlens.runtime.hardware.memory import is_out_of_memory
from robustlens.runtime.progress import logger
from robustlens.specs import Dataset, Download, ImportedModel, OwnModel, Result
from robustlens.storage import write_receipt
from robustlens.storage.marks import marks_of
from robustlens.storage.provenance import recording

OUT_OF_MEMORY = (
    "it ran out of memory. Run fewer jobs at once (--profile workflow/profiles/local gives each "
    "its own GPU), or lower its batch_size."
)
NO_KERNEL_IMAGE = 209  # CUDA's error code when a build has no kernels for the GPU


def stage_of(spec: Result) -> ModuleType:
    """Import and return the module of the stage that makes `spec`."""
    return import_module(f"robustlens.pipeline.stages.{spec.rule}")


def run(
    spec: Result,
    data_dir: Path | None = None,
    device: str = "auto",
    gpu_jobs: int = 0,
    config: Mapping[str, Any] | None = None,
) -> None:
    """Make the result that `spec` describes, and record its lineage.

    If `gpu_jobs` is not 0, this job is one of that many that share this host's GPUs. A figure or
    table also records `config`, the settings with which it was requested.
    """
    stage = stage_of(spec)
    reads_files = isinstance(spec, Download | Dataset | ImportedModel | OwnModel)
    extras = [data_dir] if reads_files else [config] if isinstance(spec, Audits) else []
    with ExitStack() as stack:
        if device == "cpu":
            os.environ[VISIBLE] = ""
        elif wants_gpu(spec):
            if gpu_jobs:
                stack.enter_context(reserve_gpu(gpu_jobs, processes(spec)))
            if device == "cuda":
                _require_gpu()
        if plugins := plugins_of(spec):
            stack.enter_context(recording_reads(plugins))
        # A user's network may import other modules from the working directory as it runs.
        with recording(current_lineage(spec)), importing_from_here():
            stage.run(spec, *extras)
            if isinstance(spec, Layout):
                facts: dict[str, Any] = {
                    "rests_on": upstream_paths(spec),
                    "files": marks_of(spec.path),
                }
                facts |= {"config": config} if config else {}
                write_receipt(record_path(spec.path), spec.to_json(), **facts)


def report(spec: Result, error: Exception) -> None:
    """Log why a job failed. Only an error in a user's code, or a bug, gets a traceback."""
    if explanation := _explanation(error):
        logger.error("robustlens: %s failed: %s", spec.path, explanation)
    elif _is_in_users_code(error):
        logger.error("robustlens: %s failed in your own code.", spec.path, exc_info=error)
    else:
        logger.error("robustlens: this is a bug. Please report it.", exc_info=error)


def _is_in_users_code(error: Exception) -> bool:
    files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
    return any(file.is_relative_to(Path.cwd()) and is_users_file(str(file)) for file in files)


def _explanation(error: Exception) -> str:
    """Explain an error that is due to bad input or to the host. Return "" for any other error.

    torch is looked up and not imported, since a module that is not loaded cannot have raised.
    """
    torch, compiler = sys.modules.get("torch"), sys.modules.get("torch._dynamo.exc")
    if isinstance(error, RobustlensError | OSError):
        return str(error)
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    if torch and isinstance(error, torch.AcceleratorError) and error.error_code == NO_KERNEL_IMAGE:
        return (
            "this build of PyTorch does not support this GPU. For a V100 or an older GPU, install "
            "a build for CUDA 12."
        )
    if compiler and isinstance(error, compiler.BackendCompilerFailed):
        return (
            f"compiling the network failed ({error.inner_exception}). It needs gcc and Python's "
            "headers. Load them, or set TORCHDYNAMO_DISABLE=1 to train without compiling."
        )
    return ""


def _require_gpu() -> None:
    import torch

    from robustlens.runtime.hardware.devices import why_no_gpu

    if not torch.cuda.is_available():
        raise RobustlensError(
            "PyTorch finds no GPU here, and device=cuda (the default at scale=paper) needs one. "
            f"{why_no_gpu()} Or add --config device=cpu to accept days on the CPU."
        )

"""Runs one training in several processes on this node, as `torchrun --standalone` would."""

import logging
import multiprocessing
import os
import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

from robustlens.errors import RobustlensError
from robustlens.identity.sources import importing_from_here
from robustlens.pipeline.stages import job
from robustlens.pipeline.stages.logs import log_file, start_logging
from robustlens.pipeline.staleness.freshness import current_lineage
from robustlens.runtime.progress import logger
from robustlens.specs import Model
from robustlens.storage.provenance import recording
from robustlens.training.step.processes import Processes, joined

Work = Callable[[Model, torch.device, Processes], None]


def run_in_processes(work: Work, spec: Model) -> None:
    """Run `work` in as many processes as the model's recipe has GPUs.

    Each process gets a GPU of its own, or else a share of the CPU. If one process fails, all end.
    """
    count, gpu_count = spec.recipe.gpus, torch.cuda.device_count()
    if 0 < gpu_count < count:
        raise RobustlensError(f"The model needs {count} GPUs, and this job got {gpu_count}.")
    threads = max(torch.get_num_threads() // count, 1)
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    with TemporaryDirectory() as scratch:
        launch = LaunchConfig(
            min_nodes=1,
            max_nodes=1,
            nproc_per_node=count,
            logs_specs=DefaultLogsSpecs(scratch),
            run_id=str(uuid.uuid4()),
            rdzv_backend="c10d",
            rdzv_endpoint="localhost:0",
            local_addr="localhost",
            max_restarts=0,
        )
        try:
            elastic_launch(launch, _process)(work, spec, threads, log_file())
        except ChildFailedError as error:
            rank, failure = error.get_first_failure()
            raise RobustlensError(
                f"its process {rank} of {count} ended with status {failure.exitcode}, so all were "
                "stopped. The same command resumes after the last finished epoch."
            ) from None


def _process(work: Work, spec: Model, threads: int, log: Path | None) -> None:
    """Set up one worker process, and run `work` in it."""
    rank = int(os.environ["LOCAL_RANK"])
    start_logging(log)
    logger.setLevel(logging.WARNING if rank else logging.INFO)
    threading.Thread(target=_end_with_the_job, daemon=True).start()
    torch.set_num_threads(threads)
    device = torch.device("cuda", rank) if torch.cuda.is_available() else torch.device("cpu")
    with ExitStack() as stack:
        try:
            stack.enter_context(recording(current_lineage(spec)))
            stack.enter_context(importing_from_here())
            work(spec, device, stack.enter_context(joined(device)))
        except Exception as error:
            job.report(spec, error)
            os._exit(1)  # A normal exit would wait for the other processes.


def _end_with_the_job() -> None:
    """Wait for the parent process to die, and then end this worker.

    The parent holds the lock on the model's folder, so no worker may write there without it.
    """
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)

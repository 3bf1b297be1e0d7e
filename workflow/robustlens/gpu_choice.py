"""Chooses which GPUs a job may use.

The choice must be made before CUDA starts, so this module never imports torch.
"""

import fcntl
import itertools
import math
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

VISIBLE = "CUDA_VISIBLE_DEVICES"
RETRY_SECONDS = 1


def visible_gpus() -> list[str]:
    """Return the ids of the GPUs in CUDA_VISIBLE_DEVICES, or of all GPUs if it is not set."""
    if VISIBLE in os.environ:
        listed = (gpu.strip() for gpu in os.environ[VISIBLE].split(","))
        return list(itertools.takewhile(lambda gpu: gpu not in ("", "-1"), listed))
    return query_gpus("index")


def query_gpus(field: str) -> list[str]:
    """Ask nvidia-smi for a field, such as "driver_version", and return its value for each GPU.

    The list is empty if there is no working driver.
    """
    if not shutil.which("nvidia-smi"):
        return []
    command = "nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"
    listing = subprocess.run(command, capture_output=True, text=True)
    return [] if listing.returncode else listing.stdout.strip().splitlines()


def smallest_gpu() -> float:
    """Return the memory of the smallest visible GPU in bytes, or infinity if it is unknown."""
    visible, gpus = (
        visible_gpus(),
        zip(query_gpus("index"), query_gpus("memory.total"), strict=False),
    )
    sizes = (int(mebibytes) for gpu, mebibytes in gpus if gpu in visible and mebibytes.isdecimal())
    return min(sizes, default=math.inf) * 2**20


@contextmanager
def reserve_gpu(jobs: int, count: int = 1) -> Iterator[None]:
    """Wait until `count` GPUs are free, lock them, and hide the other GPUs from this process.

    `jobs` is how many jobs may run at once. Jobs share a GPU only if they outnumber the GPUs. The
    system frees a lock when its holder dies, so a killed job never blocks a GPU.
    """
    gpus = visible_gpus()
    if not gpus:
        yield
        return
    folder = Path(tempfile.gettempdir(), f"robustlens-cards-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    slots = list(itertools.product(range(math.ceil(jobs / len(gpus))), gpus))
    while True:
        # A job that gets too few GPUs releases them, so that two jobs cannot block each other.
        with ExitStack() as locks:
            reserved: list[str] = []
            for slot, gpu in (pair for pair in slots if pair[1] not in reserved):
                lock = locks.enter_context((folder / f"{gpu.replace('/', '-')}.{slot}").open("w"))
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    reserved.append(gpu)
                if len(reserved) == min(count, len(gpus)):
                    os.environ[VISIBLE] = ",".join(reserved)
                    yield
                    return
        time.sleep(RETRY_SECONDS)

"""Refuses work that cannot fit in memory, and reports running out of memory in one line."""

import errno
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from robustlens.errors import RobustlensError

GB = 10**9
GPU_RESERVE = GB  # for CUDA itself and its libraries' workspaces
GPU_MARGIN = 1.25  # a factor on the saved activations, since a backward pass also holds gradients
# The estimates of GPU memory have not been confirmed on a GPU, so work is refused only if its
# estimate exceeds the available memory by this factor.
REFUSAL_FACTOR = 2
LARGEST_SIDE = 4096  # of an image, in pixels


def memory_limit() -> int:
    """Return the host's memory in bytes, or this process's resource limit if that is lower."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([psutil.virtual_memory().total, *(limit for limit in limits if limit > 0)])


def require_memory(needed: float, what: str, remedy: str) -> None:
    """Raise an error that names `what` and the `remedy` if `needed` bytes exceed the limit."""
    if needed > (limit := memory_limit()):
        raise RobustlensError(
            f"{what} would need about {needed / GB:,.1f} GB of memory, and there are "
            f"{limit / GB:,.1f} GB. {remedy}"
        )


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error` means that the CPU or a GPU ran out of memory."""
    torch = sys.modules.get("torch")  # torch can have raised the error only if it is loaded.
    if isinstance(error, MemoryError) or (torch and isinstance(error, torch.OutOfMemoryError)):
        return True
    # torch's CPU allocator raises a plain RuntimeError, so only its message identifies it.
    return isinstance(error, RuntimeError) and os.strerror(errno.ENOMEM) in str(error)


@contextmanager
def reporting_no_memory() -> Iterator[None]:
    """Turn an out-of-memory error into a short `RobustlensError` that suggests a remedy."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise RobustlensError(
            "The job ran out of memory. Use a smaller batch size, or fewer images or layers."
        ) from error

"""Work that cannot fit in memory is refused, and running out of it is told in a line."""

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
GPU_MARGIN = 1.25  # over what is saved for a backward pass, which also holds gradients
# No card has confirmed the estimates of its memory, so only what exceeds it so often is refused.
FAR_OVER = 2
LARGEST_SIDE = 4096  # of an image, in pixels


def memory_limit() -> int:
    """In bytes: the host's, or less where this process is limited."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return min([psutil.virtual_memory().total, *(limit for limit in limits if limit > 0)])


def require_memory(needed: float, what: str, remedy: str) -> None:
    if needed > (limit := memory_limit()):
        raise RobustlensError(
            f"{what} would need about {needed / GB:,.1f} GB of memory, and there are "
            f"{limit / GB:,.1f} GB. {remedy}"
        )


def is_out_of_memory(error: BaseException) -> bool:
    torch = sys.modules.get("torch")  # Only a module that is loaded can have raised.
    if isinstance(error, MemoryError) or (torch and isinstance(error, torch.OutOfMemoryError)):
        return True
    # torch's CPU allocator has no type of error of its own.
    return isinstance(error, RuntimeError) and os.strerror(errno.ENOMEM) in str(error)


@contextmanager
def reporting_no_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise RobustlensError(
            "It ran out of memory. Use a smaller batch size, or fewer images or layers."
        ) from error

"""Runs work in a process of its own, so that its peak memory can be measured alone."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

LIBRARIES = ["h5py", "pandas", "scipy.stats", "sklearn.datasets", "torch._dynamo", "torchvision"]


def in_a_fresh_process(function, *arguments):
    # Each process is forked from one that has imported these libraries and done nothing else.
    multiprocessing.set_forkserver_preload(LIBRARIES)
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def peak_gibibytes():
    """Return this process's peak memory, on Linux. `getrusage` would count the parent's too."""
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) / 2**20

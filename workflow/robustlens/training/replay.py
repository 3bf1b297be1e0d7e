"""CUDA graphs: a small network's step is thousands of tiny kernels, bound by their launches."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

WARM_UP_CALLS = 3  # compile, choose algorithms and allocate before anything is recorded


class Replayed:
    """Runs `work` once per call, from a recorded graph after the first few.

    `work` must read and write the same tensors each time, and never wait for the device.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = work
        self._calls = 0
        self._stream = torch.cuda.Stream()
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self) -> None:
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._work()
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if self._calls == WARM_UP_CALLS + 1:
            with _without_collections(), torch.cuda.graph(self._graph, stream=self._stream):
                self._work()
        self._graph.replay()


@contextmanager
def _without_collections() -> Iterator[None]:
    """Collecting a dead graph frees its memory, and that would abort a capture."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

"""Records work as CUDA graphs and replays it.

A small network's step is thousands of tiny kernels, so launching them takes most of its time. A
graph launches them all at once.
"""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from robustlens.runtime.progress import logger

WARM_UP_CALLS = 3  # These calls compile, choose algorithms and allocate before the recording.
LARGEST_GAP = 0.05  # between a replayed and an eager result, relative to the eager result's norm


class Replayed:
    """Runs `work` once per call: eagerly for the first few calls, and then from a CUDA graph.

    `work` must read and write the same tensors each time, and never wait for the device. If
    `beside` is given, the two graphs share one stream and one memory pool.
    """

    def __init__(self, work: Callable[[], None], beside: "Replayed | None" = None) -> None:
        self._work = work
        self.calls = 0
        self._stream: torch.cuda.Stream = beside._stream if beside else torch.cuda.Stream()
        self._pool: Any = beside._pool if beside else torch.cuda.graph_pool_handle()
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self) -> None:
        self.calls += 1
        if self.calls <= WARM_UP_CALLS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._work()
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if self.calls == WARM_UP_CALLS + 1:
            with _without_collections(), torch.cuda.graph(self._graph, self._pool, self._stream):
                self._work()
        self._graph.replay()


class Recordings:
    """Replays several functions, each from its own CUDA graph. The graphs share a memory pool."""

    def __init__(self) -> None:
        self._recordings: dict[Hashable, _Recording] = {}

    def run(
        self, key: Hashable, function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        """Return `function(*inputs)`, replayed from the graph for `key` once that is recorded.

        Calls with the same `key` must have an equivalent function, and inputs of the same shapes.
        """
        if key not in self._recordings:
            first = next(iter(self._recordings.values()), None)
            self._recordings[key] = _Recording(function, inputs, first.replayed if first else None)
        return self._recordings[key](inputs)


class _Recording:
    """Replays one function from a CUDA graph, on its own copies of the inputs.

    The first replay is compared with an eager call. If they differ, the graph is never used again.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Tensor]],
        inputs: Sequence[Tensor],
        beside: Replayed | None,
    ) -> None:
        # `work` does not refer to `self`. Without that reference cycle, the graph's GPU memory is
        # freed as soon as this object is dropped.
        own_inputs, outputs = [tensor.detach().clone() for tensor in inputs], list[Tensor]()

        def work() -> None:
            results = function(*own_inputs)
            # The outputs are allocated in the first eager call, so no graph can reuse their memory.
            outputs[:] = outputs or [torch.empty_like(result) for result in results]
            for output, result in zip(outputs, results, strict=True):
                output.copy_(result)

        self._function, self._inputs, self._outputs = function, own_inputs, outputs
        self.replayed, self._is_sound = Replayed(work, beside), True

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        if not self._is_sound:
            return self._function(*inputs)
        for recorded_input, new_input in zip(self._inputs, inputs, strict=True):
            recorded_input.copy_(new_input.detach())
        with autotuning():
            self.replayed()
        if self.replayed.calls != WARM_UP_CALLS + 1:
            return [output.clone() for output in self._outputs]
        eager = self._function(*inputs)
        agreements = [
            (output - expected).norm() <= LARGEST_GAP * expected.norm()
            for output, expected in zip(self._outputs, eager, strict=True)
        ]
        self._is_sound = bool(torch.stack(agreements).all())
        if not self._is_sound:
            logger.warning(
                "A replayed pass gives other numbers than an eager one, so passes are not replayed."
            )
        return eager


@contextmanager
def autotuning(has_fixed_shapes: bool = True) -> Iterator[None]:
    """Let cuDNN time its algorithms for each new shape, unless it has to be deterministic.

    If `has_fixed_shapes` is false, the setting is left as it is.
    """
    cudnn = torch.backends.cudnn
    before = cudnn.benchmark
    cudnn.benchmark = before or (has_fixed_shapes and not cudnn.deterministic)
    try:
        yield
    finally:
        cudnn.benchmark = before


@contextmanager
def _without_collections() -> Iterator[None]:
    """Pause garbage collection, since freeing a dead graph's memory would abort a capture."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

"""Shares one training among several processes, each of which takes a part of every batch.

DistributedDataParallel is not used. It would hand a loss a wrapper, it does not see gradients from
`torch.autograd.grad`, and it hangs when an attack takes more passes in one process than in another.
"""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from robustlens.errors import RobustlensError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Processes:
    """Communicates between a training's `count` processes, of which this is number `rank`.

    With a count of 1, no method communicates.
    """

    rank: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def part_of(self, images: int) -> tuple[slice, float]:
        """Return this process's rows of a batch of `images`, and their share of the batch.

        A process that is left without an image takes the first image, with a share of 0.
        """
        start, stop = (images * rank // self.count for rank in (self.rank, self.rank + 1))
        return slice(start, stop) if start < stop else slice(0, 1), (stop - start) / images

    def gathered(self, value: Value) -> list[Value]:
        """Return the value that each process passed, in the order of their ranks."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def on_first(self, work: Callable[[], Value]) -> Value:
        """Run `work` in the first process only, and return its result in every process.

        If `work` raises a `RobustlensError`, every process raises it.
        """
        if self.count == 1:
            return work()
        outcome: list[Any] = [None]
        try:
            outcome = [work() if self.is_first else None]
        except RobustlensError as error:
            outcome = [error]
        dist.broadcast_object_list(outcome)
        if isinstance(outcome[0], RobustlensError):
            raise outcome[0]
        return cast(Value, outcome[0])

    def check_same(self, value: object, refusal: str) -> None:
        """Raise an error with the message `refusal` unless all processes pass an equal `value`."""
        if any(other != value for other in self.gathered(value)):
            raise RobustlensError(refusal)

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` in every process with the first process's values."""
        for tensor in tensors if self.count > 1 else ():
            dist.broadcast(copy := tensor.detach().contiguous(), 0)
            tensor.detach().copy_(copy)

    def mean_gradients(
        self, weights: Sequence[Tensor], gradients: Sequence[Tensor | None], share: float
    ) -> list[Tensor | None]:
        """Return the gradients of the whole batch, with None for a weight that no process used.

        Each process's `gradients` are weighted by its `share` of the batch.
        """
        if self.count == 1:
            return list(gradients)
        are_used = [gradient is not None for gradient in gradients]
        parts = [
            weight.new_zeros(weight.numel()) if gradient is None else gradient.flatten()
            for weight, gradient in zip(weights, gradients, strict=True)
        ]
        dist.all_reduce(flat := share * torch.cat([*parts, parts[0].new_tensor(are_used)]))
        *means, usage = flat.split([*map(len, parts), len(parts)])
        if not all(are_used):  # Only then must the host wait for the device.
            are_used = (usage > 0).tolist()
        return [
            torch.empty_like(weight).copy_(mean.view(weight.shape)) if is_used else None
            for weight, mean, is_used in zip(weights, means, are_used, strict=True)
        ]

    @contextmanager
    def merging(self, tensors: Callable[[], dict[str, Tensor]]) -> Iterator[None]:
        """On exit, set each element of `tensors` to its mean over the processes that changed it.

        Batch norms' statistics are thus averaged, and a table with a row for each training image
        gets every row from the process that saw that image.
        """
        if self.count == 1:
            yield
            return
        before = {name: tensor.detach().clone() for name, tensor in tensors().items()}
        yield
        after = {name: tensor.detach() for name, tensor in tensors().items()}
        self.check_same(
            [(name, tensor.shape) for name, tensor in after.items()],
            "The buffers of the network or the loss have other shapes in each process, so they "
            "cannot be merged. Give each buffer a fixed shape.",
        )
        for name, tensor in after.items():
            changed = torch.ones_like(tensor, dtype=torch.bool)
            if name in before and before[name].shape == tensor.shape:
                changed = tensor != before[name]
            sums = torch.stack([torch.where(changed, tensor, 0).double(), changed.double()])
            dist.all_reduce(sums := sums.contiguous())
            tensor.copy_(torch.where(sums[1] > 0, (sums[0] / sums[1]).to(tensor.dtype), tensor))


ALONE = Processes()


@contextmanager
def joined(device: torch.device) -> Iterator[Processes]:
    """Join the process group that torchrun or the caller started, or else yield `ALONE`."""
    is_launched = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ
    if not (dist.is_available() and (dist.is_initialized() or is_launched)):
        yield ALONE
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not dist.is_initialized():
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)
    try:
        yield Processes(dist.get_rank(), dist.get_world_size())
    except BaseException:
        atexit.unregister(_leave)  # An orderly shutdown would wait for the other processes.
        raise


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()

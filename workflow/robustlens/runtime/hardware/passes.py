"""Sends any number of images through a network, in passes of a size that suits the device.

A CPU is fastest when a pass's activations stay in its cache. A GPU needs large passes, and gets
only a few fixed sizes, so that each size can be tuned once and replayed from a CUDA graph.
"""

import math
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress

import torch
from torch import Tensor, nn

from robustlens.runtime.hardware.footprint import footprint, room_on
from robustlens.runtime.hardware.replay import Recordings

# Each argument and each result of such a function has one row for each image.
Function = Callable[..., tuple[Tensor, ...]]

CACHED_BYTES = 2**24  # the saved activations that one CPU thread should hold in a pass
CPU_IMAGES = 8, 256  # the fewest images in a pass for each thread, and the most in total
IMAGES_PER_MULTIPROCESSOR = 8  # at 32 x 32 pixels, so an H100 takes 1,024 and a V100 takes 512
# A pass may use this share of a GPU's free memory, because the CUDA graphs, their eager warm-up
# passes and the passes in float32 each keep memory of their own.
SHARE_OF_THE_ROOM = 1 / 3
HALVINGS = 4  # A GPU's smallest pass size is a sixteenth of the largest.
# The most padding, as a share of all the images. A last pass that would need more padding is split
# into smaller passes.
MOST_PADDING = 0.2


class Passes:
    """Splits batches into passes for `network` and its fast copies, of at most `most_images`.

    A network in training mode may use the statistics of its batch. For such a network, set
    `keeps_batches`: a batch is then split only where memory demands it, and is never padded.
    """

    def __init__(
        self, network: nn.Module, most_images: int | None = None, keeps_batches: bool = False
    ) -> None:
        self._network, self._keeps_batches = network, keeps_batches
        self._most_images = most_images or sys.maxsize
        self._size: int | None = None
        self._recordings = Recordings()

    def map(self, function: Function, *rows: Tensor, key: Hashable = None) -> tuple[Tensor, ...]:
        """Call `function` on `rows` one pass at a time, and concatenate the results.

        The first tensor of `rows` holds the images. With a `key`, a GPU replays the function that
        it first saw under that key from a CUDA graph.
        """
        images, results = rows[0], []
        pads = images.is_cuda and not self._keeps_batches
        sizes = fixed_sizes if pads else even_sizes
        first = 0
        for size in sizes(len(images), self.size(images)):
            count = min(size, len(images) - first)
            chosen: Tensor | slice = slice(first, first + size)
            if count < size:  # Pad the pass by repeating the last image.
                positions = torch.arange(first, first + size, device=images.device)
                chosen = positions.clamp_max(len(images) - 1)
            inputs = [tensor[chosen] for tensor in rows]
            if pads and key is not None:
                outputs = self._recordings.run((key, size), function, inputs)
            else:
                outputs = function(*inputs)
            results.append([output[:count] for output in outputs])
            first += count
        if len(results) == 1:
            return tuple(results[0])
        return tuple(map(torch.cat, zip(*results, strict=True)))

    def size(self, images: Tensor) -> int:
        """Return the number of images in a full pass."""
        if self._size is None:
            self._size = max(min(self._best_size(images), self._most_images), 1)
        return self._size

    def runs_at_once(self, images: Tensor, count: int) -> int:
        """Return how many attack runs, each on `count` such images, fit into one pass."""
        return 1 if self._keeps_batches else max(self.size(images) // count, 1)

    def most_awaiting_backward(self, images: Tensor) -> int:
        """Return the most images that may await a backward pass at once. A CPU has no limit."""
        return self.size(images) if images.is_cuda else sys.maxsize

    def _best_size(self, images: Tensor) -> int:
        if not images.is_cuda:
            if self._keeps_batches:
                return sys.maxsize
            threads, (fewest, most) = torch.get_num_threads(), CPU_IMAGES
            return min(threads * max(CACHED_BYTES // self._bytes_per_image(images), fewest), most)
        fitting = room_on(images.device) / self._bytes_per_image(images)
        if self._keeps_batches:
            return int(fitting)
        gpu = torch.cuda.get_device_properties(images.device)
        side = math.sqrt(images.shape[2:].numel())
        filling = IMAGES_PER_MULTIPROCESSOR * gpu.multi_processor_count * 32 / max(side, 32)
        return int(2 ** math.floor(math.log2(max(min(filling, SHARE_OF_THE_ROOM * fitting), 1))))

    def _bytes_per_image(self, images: Tensor) -> int:
        """Measure the bytes that autograd saves for one image.

        The result is at least the image's own size, which also serves if the model has no backward
        pass.
        """
        saved_bytes = images[0].nbytes
        with suppress(RuntimeError):
            saved_bytes = max(footprint(self._network, self._network, images).whole, saved_bytes)
        return saved_bytes


def even_sizes(count: int, full: int) -> Iterator[int]:
    """Yield the sizes of the fewest passes that hold `count` images, as equal as possible."""
    passes = max(math.ceil(count / full), 1)
    return (count // passes + (number < count % passes) for number in range(passes))


def fixed_sizes(count: int, full: int) -> Iterator[int]:
    """Yield sizes among `full`, its half, its quarter and so on. Only the last pass is padded."""
    sizes = sorted({max(full >> halvings, 1) for halvings in range(HALVINGS + 1)})
    padding = MOST_PADDING * count
    while count > 0:
        size = next((size for size in sizes if size >= count), full)
        if size - count > padding and size > sizes[0]:
            size = sizes[sizes.index(size) - 1]
        yield size
        count -= size

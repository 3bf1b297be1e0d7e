"""Holds images either in an array, or lazily, so that only the indexed rows are read from disk."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_HELD = 2**28  # bytes; a larger set of images stays on the disk
CHUNK_VALUES = 2**23  # how many values a pass over all images reads at once

Array = NDArray[Any]  # (N, H, W, 3): bytes, or float32 in [0, 1] if 8 bits are too few
Rows = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class LazyPixels:
    """Acts as an array of images, but reads an image only when it is indexed.

    Indexing calls `read` on the chosen entries of `rows`. One read may return bytes and another
    floats. `files` lists every file that the images depend on, and is empty if they do not come
    from files.
    """

    read: Callable[[Rows], Array]
    rows: Rows
    image_shape: tuple[int, ...]
    files: tuple[Path, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.image_shape

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Array:
        rows = self.rows[index]
        if not rows.size:
            return np.zeros((0, *self.image_shape), np.uint8)
        return self.read(rows.ravel()).reshape(*rows.shape, *self.image_shape)


Pixels = Array | LazyPixels


def select_rows(pixels: Pixels, rows: Rows) -> Pixels:
    """Select some rows of the images, without reading anything from the disk."""
    if isinstance(pixels, LazyPixels):
        return replace(pixels, rows=pixels.rows[rows])
    return pixels[rows]


def load_if_small(pixels: Pixels) -> Pixels:
    """Read the images into memory if they fit within `MOST_HELD`, and else leave them lazy."""
    return pixels[:] if math.prod(pixels.shape) <= MOST_HELD else pixels


def chunks(pixels: Pixels) -> Iterator[Array]:
    """Yield all images in order, a few megabytes at a time."""
    size = max(CHUNK_VALUES // math.prod(pixels.shape[1:]), 1)
    return (pixels[first : first + size] for first in range(0, len(pixels), size))


def as_floats(pixels: Array) -> Array:
    """Return the pixels as floats in [0, 1]."""
    return pixels / np.float32(255) if pixels.dtype == np.uint8 else pixels


def are_equal(first: Pixels, second: Pixels) -> bool:
    """Return whether two sets of images are identical, reading a chunk at a time."""
    pairs = zip(chunks(first), chunks(second), strict=True)
    return first.shape == second.shape and all(np.array_equal(*pair) for pair in pairs)

"""Chooses which images are measured, and in which batches.

Both choices depend only on counts and the seed. RandomState is used because NumPy guarantees its
stream for all future versions.
"""

import math

import numpy as np
from numpy.typing import NDArray

from robustlens.errors import RobustlensError

SMALLEST_BATCH = 4  # the unbiased HSIC estimator divides by m (m - 3)


def choose_images(available: int, wanted: int, first: bool = False) -> NDArray[np.int64]:
    """Return the sorted ids of a fixed random subset of the images, or of the `first` images.

    The subsets are nested: a larger subset contains every smaller subset.
    """
    if first:
        return np.arange(min(available, wanted))
    return np.sort(np.random.RandomState(0).permutation(available)[:wanted])


def deal_batches(
    count: int, batch_size: int, passes: int, seed: int | None
) -> list[NDArray[np.int64]]:
    """Split `count` positions into batches, once for each pass, and return all the batches.

    Batch sizes differ by at most one. With a `seed`, the positions are shuffled for each pass.
    """
    if min(count, batch_size) < SMALLEST_BATCH or passes < 1:
        raise RobustlensError(
            f"CKA needs at least one pass over batches of {SMALLEST_BATCH} images or more; got "
            f"{count} images, batch_size={batch_size} and passes={passes}."
        )
    batches = min(math.ceil(count / batch_size), count // SMALLEST_BATCH)
    order = np.arange if seed is None else np.random.RandomState(seed).permutation
    return [np.sort(rows) for _ in range(passes) for rows in np.array_split(order(count), batches)]

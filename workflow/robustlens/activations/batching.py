"""Chosen rows of a user's images, be they a tensor, a Dataset or a DataLoader."""

from collections.abc import Iterator, Sequence, Sized
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from robustlens.errors import RobustlensError


class ImageSource:
    """A DataLoader lends its dataset, sampler and workers, but not its order or batch size.

    So two loaders stay paired even if they shuffle. A stream can only be read whole, into memory.
    """

    def __init__(self, images: Any) -> None:
        self._options: dict[str, Any] = {}
        dataset = images.dataset if isinstance(images, DataLoader) else images
        if isinstance(dataset, IterableDataset):
            loader = images if isinstance(images, DataLoader) else DataLoader(dataset)
            images = dataset = torch.cat([_images_of(batch) for batch in loader])
        elif isinstance(dataset, np.ndarray):
            images = dataset = torch.tensor(dataset)
        self._dataset: Any = dataset
        if not isinstance(dataset, Tensor | Dataset | Sequence) or isinstance(dataset, str):
            raise RobustlensError(
                f"Images must be a tensor, a Dataset or a DataLoader, not {type(images).__name__}."
            )
        self._indices: Sequence[int] = range(len(cast(Sized, dataset)))
        if isinstance(images, DataLoader):
            self._options = {"collate_fn": images.collate_fn, "num_workers": images.num_workers}
            if images.batch_sampler is None:
                raise RobustlensError("The DataLoader needs a batch_size. Or pass its dataset.")
            batched = images.batch_sampler if images.batch_size is None else [images.sampler]
            self._indices = sorted(int(index) for batch in batched for index in batch)

    def __len__(self) -> int:
        return len(self._indices)

    def batches(self, positions: Sequence[NDArray[np.int64]]) -> Iterator[Tensor]:
        indices = [[self._indices[position] for position in batch] for batch in positions]
        if isinstance(self._dataset, Tensor) and not self._options:
            return (_images_of(self._dataset[batch]) for batch in indices)
        return map(_images_of, DataLoader(self._dataset, batch_sampler=indices, **self._options))


def _images_of(batch: Any) -> Tensor:
    images = batch[0] if isinstance(batch, list | tuple) else batch
    if not (isinstance(images, Tensor) and images.is_floating_point()):
        found = images.dtype if isinstance(images, Tensor) else type(images).__name__
        raise RobustlensError(
            f"Images must be float tensors, alone or first in a tuple, not {found}. "
            "Divide 8-bit pixels by 255."
        )
    return images

"""Reads batches of a user's images, whether they come as a tensor, a Dataset or a DataLoader."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from robustlens.datasets.images import Images
from robustlens.datasets.pixels import Pixels
from robustlens.errors import RobustlensError
from robustlens.runtime.reading.labels import class_indices

IMAGE_KEYS = ("pixel_values", "image", "images", "img")
LABEL_KEYS = ("label", "labels", "target")
SHUFFLED = "A DataLoader that shuffles cannot be paired with {}. Give it shuffle=False."


@dataclass(frozen=True, eq=False)
class LabelledImages(Dataset[tuple[Tensor, Tensor]]):
    """Serves pairs of a float image (3, H, W) in [0, 1] and its label, as a Dataset.

    `classes` holds the name of each label, and is empty if the labels were given as numbers.
    """

    stored: Pixels  # A large set stays on the disk, and is read as it is indexed.
    labels: Tensor
    classes: tuple[str, ...]
    present: tuple[int, ...] = ()  # labels that occur in the whole split; this may be a subset
    ids: Sequence[int] = ()  # each image's index in its split, if known

    @classmethod
    def of(cls, images: Images) -> "LabelledImages":
        """Wrap the images of a prepared dataset."""
        return cls(images.pixels, torch.from_numpy(images.labels), images.classes)

    @property
    def pixels(self) -> Tensor:
        """Read all images at once (N, H, W, 3), as bytes, or as floats if 8 bits are too few."""
        return torch.from_numpy(self.stored[:])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> tuple[Tensor, Tensor]:
        rows = index.numpy() if isinstance(index, Tensor) else index
        pixels = torch.from_numpy(self.stored[rows]).movedim(-1, -3).contiguous()
        return pixels / (1 if pixels.is_floating_point() else 255), self.labels[index]

    def __getitems__(self, indices: list[int]) -> list[tuple[Tensor, Tensor]]:
        """Return several items from a single read. A DataLoader calls this for each batch."""
        return list(zip(*self[indices], strict=True))


class ImageSource:
    """Reads images by position from a tensor, an array, a Dataset or a DataLoader.

    A DataLoader's dataset, sampler and workers are used, but not its batch size. A loader that
    `shuffles` is read in its dataset's order, so that the images of two such loaders stay paired.
    An IterableDataset cannot be indexed, so it is read whole into memory.

    `labels` has an entry for each image, and replaces any labels that the images come with.
    """

    def __init__(self, images: Any, labels: Any = None) -> None:
        self._options: dict[str, Any] = {}
        self.shuffles = False
        dataset = images.dataset if isinstance(images, DataLoader) else images
        if isinstance(dataset, IterableDataset):
            batches = list(images if isinstance(images, DataLoader) else DataLoader(dataset))
            images = dataset = torch.cat([images_of(batch) for batch in batches])
            own_labels = [part for batch in batches if (part := labels_of(batch)) is not None]
            labels = torch.cat(own_labels) if labels is None and own_labels else labels
        elif isinstance(dataset, np.ndarray):
            images = dataset = torch.tensor(dataset)
        self._dataset: Any = dataset
        indexed = hasattr(dataset, "__getitem__") and not isinstance(dataset, str | Mapping)
        if not (isinstance(dataset, Sized) and (indexed or isinstance(dataset, Dataset))):
            raise RobustlensError(
                f"Images must be a tensor, a Dataset or a DataLoader, not {type(images).__name__}. "
                "robustlens.load_images reads a folder."
            )
        self._indices: Sequence[int] = range(len(cast(Sized, self._dataset)))
        if isinstance(images, DataLoader):
            self._options = {"collate_fn": images.collate_fn, "num_workers": images.num_workers}
            if images.batch_sampler is None:
                raise RobustlensError("The DataLoader needs a batch_size. Or pass its dataset.")
            first, second = (_order_of(images, seed) for seed in (0, 1))
            self.shuffles = first != second
            self._indices = sorted(first) if self.shuffles else first
        if labels is not None and self.shuffles:
            raise RobustlensError(SHUFFLED.format("`labels`"))
        self._labels = None if labels is None else _as_indices(labels, len(self))

    @classmethod
    def of(cls, stored: Images) -> "ImageSource":
        """Return a source that reads the images of a prepared dataset."""
        return cls(LabelledImages.of(stored))

    def __len__(self) -> int:
        return len(self._indices)

    def first(self) -> Tensor:
        """Return a batch that holds only the first image."""
        if not len(self):
            raise RobustlensError("There must be at least one image.")
        return images_of(next(self._read([np.arange(1)])))

    def batches(
        self, positions: Sequence[NDArray[np.int64]]
    ) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Yield a batch for each array in `positions`: its images, and its labels or None."""
        for rows, batch in zip(positions, self._read(positions), strict=True):
            yield (
                images_of(batch),
                labels_of(batch) if self._labels is None else self._labels[rows],
            )

    def labelled_batches(self, size: int, start: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield images and labels in order from `start` on, in batches of `size`."""
        if not (len(self) and size >= 1):
            raise RobustlensError("There must be at least one image, and batch_size at least 1.")
        rows = np.arange(len(self))
        for images, labels in self.batches(
            [rows[first : first + size] for first in rows[start::size]]
        ):
            if labels is None:
                raise RobustlensError("These images come without labels. Pass `labels`.")
            yield images, _as_indices(labels, len(images))

    def _read(self, positions: Sequence[NDArray[np.int64]]) -> Iterator[Any]:
        indices = [[self._indices[position] for position in batch] for batch in positions]
        if isinstance(self._dataset, Tensor | LabelledImages) and not self._options:
            return (self._dataset[batch] for batch in indices)
        options: dict[str, Any] = {"collate_fn": collated} | self._options
        return iter(DataLoader(self._dataset, batch_sampler=indices, **options))


def _as_indices(labels: Any, images: int) -> Tensor:
    return torch.from_numpy(class_indices(labels, images))


def collated(examples: list[Any]) -> Any:
    """Stack examples into a batch as torch does, with a clearer error if that fails."""
    try:
        return default_collate(examples)
    except (TypeError, RuntimeError) as error:
        raise RobustlensError(
            "The dataset's images must be float tensors of one size. Give it a transform that "
            "resizes them and ends in ToTensor, or use robustlens.load_images."
        ) from error


def _order_of(loader: "DataLoader[Any]", seed: int) -> list[int]:
    """Return the dataset indices in the order that `loader` visits them under this seed."""
    batched: Any = loader.batch_sampler if loader.batch_size is None else [loader.sampler]
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        return [int(index) for batch in batched for index in batch]


def images_of(batch: Any) -> Tensor:
    """Return the float images of a batch, which may be a tensor, a tuple or a dict."""
    images = _part_of(batch, 0, IMAGE_KEYS) if isinstance(batch, list | tuple | Mapping) else batch
    if not (isinstance(images, Tensor) and images.is_floating_point()):
        actual_type = images.dtype if isinstance(images, Tensor) else type(images).__name__
        raise RobustlensError(
            "Images must be float tensors: alone, first in a tuple, or in a dict as "
            f"'pixel_values' or 'image'; not {actual_type}. Divide 8-bit pixels by 255."
        )
    if images.ndim == 4 and images.shape[3] == 3 < images.shape[1]:
        raise RobustlensError("Images must be (N, C, H, W). Permute these with (0, 3, 1, 2).")
    return images


def labels_of(batch: Any) -> Tensor | None:
    """Return the labels of a batch, or None if it has no tensor of labels."""
    labels = _part_of(batch, 1, LABEL_KEYS)
    return labels if isinstance(labels, Tensor) else None


def _part_of(batch: Any, position: int, keys: Sequence[str]) -> Any:
    """Return a tuple's item at `position`, or a dict's value under any of `keys`, or None."""
    if isinstance(batch, Mapping):
        return next((batch[key] for key in keys if key in batch), None)
    return batch[position] if isinstance(batch, list | tuple) and len(batch) > position else None

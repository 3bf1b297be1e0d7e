"""Reads training images from the device, the disk, or a user's own Dataset or DataLoader."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Subset

from robustlens.datasets.batching import ImageSource, LabelledImages, images_of, labels_of
from robustlens.datasets.images import Images
from robustlens.datasets.pixels import Rows, as_floats, chunks, select_rows
from robustlens.errors import RobustlensError
from robustlens.runtime.hardware.footprint import room_on
from robustlens.runtime.reading.checks import check_images
from robustlens.runtime.reading.labels import class_indices

MOST_OF_A_GPU = 0.25  # the share of a GPU's free memory that the images may take

Examples = tuple[Tensor, Tensor]  # pixels (N, H, W, C) as bytes or floats, and their labels


class BatchSource(ABC):
    """A `BatchSource` reads a training set's images by their positions, which count from 0."""

    # Whether every batch is as large as the recipe says, as a CUDA graph requires.
    fills_batches = True
    has_positions = True  # whether images can be read by position, which a stream does not allow

    def __init__(self, classes: Sequence[str], mirror: bool, checksum: str) -> None:
        self.classes, self.mirror, self.checksum = tuple(classes), mirror, checksum

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, batches: Sequence[Tensor]) -> Iterator[Examples]:
        """Yield the images at each batch of positions."""

    @abstractmethod
    def to_measure(self, positions: Rows) -> ImageSource:
        """Return some of the images in the form that an evaluation takes."""

    def examples(self) -> Tensor:
        """Return the pixels of two images, with which to try the network."""
        return next(self.read([torch.tensor([0, len(self) - 1])]))[0]

    def count_steps(self, positions: Tensor, batch_size: int) -> int:
        """Return the number of batches in an epoch over `positions`."""
        return math.ceil(len(positions) / batch_size)

    def order(self, positions: Tensor, batch_size: int, epoch: int) -> list[Tensor]:
        """Shuffle `positions` into an epoch's batches, wrapping around to fill the last batch."""
        slots = torch.arange(self.count_steps(positions, batch_size) * batch_size) % len(positions)
        return list(positions[torch.randperm(len(positions))[slots]].view(-1, batch_size))

    @property
    def users_objects(self) -> dict[str, Any]:
        """Return the user's objects, such as a loader, whose state may change as they are used."""
        return {}


class OnDisk(BatchSource):
    """Reads each batch from the disk while the batch before it is being trained on."""

    def __init__(self, images: Images) -> None:
        super().__init__(images.classes, images.mirror, images.checksum)
        self._images, self._labels = images, torch.from_numpy(images.labels)

    def __len__(self) -> int:
        return len(self._labels)

    def read(self, batches: Sequence[Tensor]) -> Iterator[Examples]:
        def read_batch(positions: Tensor) -> Examples:
            pixels = np.ascontiguousarray(self._images.pixels[positions.numpy()])
            return torch.from_numpy(pixels), self._labels[positions]

        with ThreadPoolExecutor(1) as reader:
            reading = reader.submit(read_batch, batches[0])
            for following in batches[1:]:
                examples, reading = reading.result(), reader.submit(read_batch, following)
                yield examples
            yield reading.result()

    def to_measure(self, positions: Rows) -> ImageSource:
        pixels = select_rows(self._images.pixels, positions)
        return ImageSource(LabelledImages(pixels, self._labels[positions], ()))


class OnDevice(OnDisk):
    """Holds all images on the device, so that a step copies nothing from the host."""

    def __init__(self, images: Images, device: torch.device) -> None:
        super().__init__(images)
        pixels = images.pixels
        if not isinstance(pixels, np.ndarray):
            parts = list(chunks(pixels))
            are_alike = len({part.dtype for part in parts}) == 1
            pixels = np.concatenate(parts if are_alike else list(map(as_floats, parts)))
        self._on_device = torch.from_numpy(pixels).to(device), self._labels.to(device)

    def read(self, batches: Sequence[Tensor]) -> Iterator[Examples]:
        pixels, labels = self._on_device
        for positions in torch.cat(list(batches)).to(labels.device).split(list(map(len, batches))):
            yield pixels[positions].contiguous(), labels[positions]


def source_of(images: Images | BatchSource, device: torch.device) -> BatchSource:
    """Return a source that holds the images on the device if they fit, or else reads the disk."""
    if isinstance(images, BatchSource):
        return images
    if device.type == "cpu":
        fits = isinstance(images.pixels, np.ndarray)
    else:
        fits = len(images.pixels) * images.pixels[0].nbytes <= MOST_OF_A_GPU * room_on(device)
    return OnDevice(images, device) if fits else OnDisk(images)


class FromDataset(BatchSource):
    """Reads a user's Dataset, and asks it for its images again in every epoch.

    `loader` supplies the dataset, the workers and the collate function. `labels`, if given, replace
    the dataset's labels. Labels are checked against `classes`, unless `classes` is empty.
    """

    def __init__(
        self, loader: "DataLoader[Any]", labels: Any, classes: Sequence[str], mirror: bool
    ) -> None:
        super().__init__(classes, mirror, "")
        self.loader = loader
        self._labels = None if labels is None else class_indices(labels, len(self))

    def __len__(self) -> int:
        return len(cast(Sized, self.loader.dataset))

    def read(self, batches: Sequence[Tensor]) -> Iterator[Examples]:
        loader = self._loader_with(batch_sampler=[positions.tolist() for positions in batches])
        for positions, batch in zip(batches, loader, strict=True):
            yield self._checked(batch, positions)

    def examples(self) -> Tensor:
        loader = self._loader_with(batch_sampler=[[0, len(self) - 1]], num_workers=0, timeout=0)
        return self._checked(next(iter(loader)), torch.tensor([0, len(self) - 1]))[0]

    def to_measure(self, positions: Rows) -> ImageSource:
        subset = Subset(self.loader.dataset, positions.tolist())
        labels = None if self._labels is None else self._labels[positions]
        return ImageSource(DataLoader(subset, collate_fn=self.loader.collate_fn), labels)

    @property
    def users_objects(self) -> dict[str, Any]:
        return {"loader": self.loader}

    def _loader_with(self, **changes: Any) -> "DataLoader[Any]":
        """Copy the user's loader with `changes`, keeping any subclass of DataLoader.

        The workers start afresh in every epoch, from that epoch's seed. Otherwise they would make
        different random draws in a resumed run than in an uninterrupted run.
        """
        loader, seeded = copy.copy(self.loader), torch.Generator().manual_seed(torch.initial_seed())
        vars(loader).update(changes, generator=seeded, persistent_workers=False, in_order=True)
        return loader

    def _checked(self, batch: Any, positions: Tensor) -> Examples:
        """Check a batch from the loader, and return its pixels (N, H, W, C) and its labels."""
        check_images(images := images_of(batch))
        labels = labels_of(batch) if self._labels is None else self._labels[positions.numpy()]
        if labels is None:
            raise RobustlensError("These images come without labels. Pass `labels`.")
        pixels, labels = images.detach().float().permute(0, 2, 3, 1), torch.as_tensor(labels)
        if labels.ndim == 2 and labels.shape[1] > 1 and labels.amax(1).min() < 1:
            return pixels, labels.float()  # The loader has mixed or smoothed its labels itself.
        labels = torch.from_numpy(class_indices(labels, len(images)))
        if self.classes:
            check_labels(labels, len(self.classes))
        return pixels, labels


class FromLoader(FromDataset):
    """Reads a user's DataLoader, whose own sampler chooses the batches."""

    fills_batches = False

    def count_steps(self, positions: Tensor, batch_size: int) -> int:
        return len(self.loader)

    def order(self, positions: Tensor, batch_size: int, epoch: int) -> list[Tensor]:
        """Return the sampler's batches, without the held-out images that `positions` omits."""
        samplers: list[Any] = [self.loader.sampler, self.loader.batch_sampler]
        epoch_samplers = [sampler for sampler in samplers if hasattr(sampler, "set_epoch")]
        for sampler in epoch_samplers:
            sampler.set_epoch(epoch - 1)
        # Iterating a DataLoader first draws its workers' seed. That seed is drawn here too, so
        # that a loader with its own generator gives the same batches as in a plain loop.
        torch.empty((), dtype=torch.int64).random_(generator=self.loader.generator)
        batches = [torch.tensor([int(index) for index in batch]) for batch in samplers[1]]
        for sampler in epoch_samplers:
            sampler.set_epoch(0)  # Otherwise its epoch would be state that a resumed run loses.
        is_trained_on = torch.zeros(len(self), dtype=torch.bool).index_fill_(0, positions, True)
        batches = [batch[is_trained_on[batch]] for batch in batches]
        return [batch for batch in batches if len(batch)]

    @property
    def users_objects(self) -> dict[str, Any]:
        return super().users_objects | {"sampler": self.loader.batch_sampler}


class FromStream(FromDataset):
    """Reads a loader that can only be iterated, over an IterableDataset or ready-made batches."""

    fills_batches = has_positions = False

    def __len__(self) -> int:
        return sum(self._batch_sizes)

    def count_steps(self, positions: Tensor, batch_size: int) -> int:
        return len(self._batch_sizes)

    def order(self, positions: Tensor, batch_size: int, epoch: int) -> list[Tensor]:
        return []

    def read(self, batches: Sequence[Tensor]) -> Iterator[Examples]:
        seen = 0
        for batch in self._loader_with():
            count = len(images_of(batch))
            yield self._checked(batch, torch.arange(seen, seen := seen + count))

    def examples(self) -> Tensor:
        return next(self.read([]))[0][[0, -1]]

    def to_measure(self, positions: Rows) -> ImageSource:
        """Return the first batch, since a stream cannot be read at `positions`."""
        pixels, labels = next(self.read([]))
        labels = labels.argmax(1) if labels.ndim == 2 else labels
        return ImageSource(pixels.permute(0, 3, 1, 2), labels)

    @cached_property
    def _batch_sizes(self) -> list[int]:
        """Count the images in each batch, by one pass over the stream.

        The schedule needs the number of steps, and a stream's `len` is only an estimate.
        """
        return [len(images_of(batch)) for batch in self._loader_with()]


def check_labels(labels: Tensor, classes: int) -> None:
    """Refuse labels that are too high for a model with this number of `classes`."""
    if (highest := int(labels.max())) >= classes:
        raise RobustlensError(
            f"Labels go up to {highest}, but the model's classes are 0..{classes - 1}."
        )

"""Where training images come from: the device, the disk, or a user's own Dataset or DataLoader."""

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
from robustlens.datasets.pixels import Rows, as_floats, chunks, some_of
from robustlens.errors import RobustlensError
from robustlens.runtime.hardware.footprint import room_on
from robustlens.runtime.reading.checks import check_images
from robustlens.runtime.reading.labels import class_indices

MOST_OF_A_GPU = 0.25  # the share of its free memory that the images may take

Examples = tuple[Tensor, Tensor]  # pixels (N, H, W, C) as bytes or floats, and their labels


class BatchSource(ABC):
    """The images of a training set, each of which has a position from 0."""

    # Whether every batch is as large as the recipe says, as a CUDA graph requires.
    fills_batches = True
    has_positions = True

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
        return math.ceil(len(positions) / batch_size)

    def order(self, positions: Tensor, batch_size: int, epoch: int) -> list[Tensor]:
        """Deal `positions` into an epoch's batches. The shuffle wraps around to fill the last."""
        slots = torch.arange(self.count_steps(positions, batch_size) * batch_size) % len(positions)
        return list(positions[torch.randperm(len(positions))[slots]].view(-1, batch_size))

    @property
    def users_objects(self) -> dict[str, Any]:
        """The user's objects that may change as they are used."""
        return {}


class OnDisk(BatchSource):
    """Each batch is read while the one before it is trained on."""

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
        pixels = some_of(self._images.pixels, positions)
        return ImageSource(LabelledImages(pixels, self._labels[positions], ()))


class OnDevice(OnDisk):
    """All images lie on the device, so that a step copies nothing from the host."""

    def __init__(self, images: Images, device: torch.device) -> None:
        super().__init__(images)
        pixels = images.pixels
        if not isinstance(pixels, np.ndarray):
            parts = list(chunks(pixels))
            are_alike = len({part.dtype for part in parts}) == 1
            pixels = np.concatenate(parts if are_alike else list(map(as_floats, parts)))
        self._held = torch.from_numpy(pixels).to(device), self._labels.to(device)

    def read(self, batches: Sequence[Tensor]) -> Iterator[Examples]:
        pixels, labels = self._held
        for positions in torch.cat(list(batches)).to(labels.device).split(list(map(len, batches))):
            yield pixels[positions].contiguous(), labels[positions]


def source_of(images: Images | BatchSource, device: torch.device) -> BatchSource:
    """Hold the images on the device if there is room, and else read them batch by batch."""
    if isinstance(images, BatchSource):
        return images
    if device.type == "cpu":
        fits = isinstance(images.pixels, np.ndarray)
    else:
        fits = len(images.pixels) * images.pixels[0].nbytes <= MOST_OF_A_GPU * room_on(device)
    return OnDevice(images, device) if fits else OnDisk(images)


class FromDataset(BatchSource):
    """A user's Dataset, whose images are asked for anew in every epoch.

    `loader` lends its workers and its collate function. `labels` replace the dataset's own. They
    are held against `classes`, unless that is empty.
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
        """Copy the user's loader, so that a subclass of DataLoader still does its own work.

        Its workers start afresh in every epoch, from that epoch's seed. A resumed run would
        otherwise give them other random draws than an unbroken one.
        """
        loader, seeded = copy.copy(self.loader), torch.Generator().manual_seed(torch.initial_seed())
        vars(loader).update(changes, generator=seeded, persistent_workers=False, in_order=True)
        return loader

    def _checked(self, batch: Any, positions: Tensor) -> Examples:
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
    """A user's DataLoader, whose own sampler deals the batches."""

    fills_batches = False

    def count_steps(self, positions: Tensor, batch_size: int) -> int:
        return len(self.loader)

    def order(self, positions: Tensor, batch_size: int, epoch: int) -> list[Tensor]:
        """Images that are not among `positions` are held out, and leave their batches."""
        samplers: list[Any] = [self.loader.sampler, self.loader.batch_sampler]
        told_the_epoch = [sampler for sampler in samplers if hasattr(sampler, "set_epoch")]
        for sampler in told_the_epoch:
            sampler.set_epoch(epoch - 1)
        # Iterating a DataLoader first draws its workers' seed. Drawing it here too gives a loader
        # with a generator of its own the very batches that it would give a plain loop.
        torch.empty((), dtype=torch.int64).random_(generator=self.loader.generator)
        batches = [torch.tensor([int(index) for index in batch]) for batch in samplers[1]]
        for sampler in told_the_epoch:
            sampler.set_epoch(0)  # Its count of epochs is then no state that a resume would lose.
        is_trained_on = torch.zeros(len(self), dtype=torch.bool).index_fill_(0, positions, True)
        batches = [batch[is_trained_on[batch]] for batch in batches]
        return [batch for batch in batches if len(batch)]

    @property
    def users_objects(self) -> dict[str, Any]:
        return super().users_objects | {"sampler": self.loader.batch_sampler}


class FromStream(FromDataset):
    """A loader that can only be iterated: of an IterableDataset, or of ready-made batches."""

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
        """A stream has no positions, so its first batch stands for them."""
        pixels, labels = next(self.read([]))
        labels = labels.argmax(1) if labels.ndim == 2 else labels
        return ImageSource(pixels.permute(0, 3, 1, 2), labels)

    @cached_property
    def _batch_sizes(self) -> list[int]:
        """The schedule needs the number of steps, and a stream's `len` is only an estimate."""
        return [len(images_of(batch)) for batch in self._loader_with()]


def check_labels(labels: Tensor, classes: int) -> None:
    if (highest := int(labels.max())) >= classes:
        raise RobustlensError(
            f"Labels go up to {highest}, but the model's classes are 0..{classes - 1}."
        )

"""Turns the images that a user passes to `train` into a source of batches."""

import copy
import hashlib
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    SequentialSampler,
    Subset,
    default_collate,
)

from robustlens.analyses.image_loading import check_classes
from robustlens.datasets.batching import SHUFFLED, ImageSource, LabelledImages, collated
from robustlens.datasets.images import Images
from robustlens.datasets.own.class_names import as_outputs
from robustlens.datasets.own.pictures import scaled
from robustlens.datasets.pixels import CHUNK_VALUES, Array, LazyPixels, Pixels, as_floats, chunks
from robustlens.errors import RobustlensError
from robustlens.identity.remembering import remembered
from robustlens.models.heads.new_last_layer import give_new_head
from robustlens.runtime.hardware.devices import as_input
from robustlens.runtime.modes import private_generators, seed_everything
from robustlens.runtime.reading.checks import check_images
from robustlens.runtime.reading.classifier import count_classes
from robustlens.runtime.reading.inputs import with_accepted_channels
from robustlens.runtime.reading.labels import class_indices
from robustlens.runtime.reading.traits import traits_of
from robustlens.training.batches.sources import (
    BatchSource,
    FromDataset,
    FromLoader,
    FromStream,
    check_labels,
)
from robustlens.training.run.users_state import keeping_generators, seed_generators

CPU = torch.device("cpu")
NO_LABELS = np.zeros(0, np.int64)


class GivenImages:
    """`GivenImages` wraps the images that a user passes to `train`, whatever their type.

    A tensor, an array or the result of `load_images` is fixed data, whose pixels are read directly.
    Anything else is the user's own code, and is read through a DataLoader.

    If the images come in a DataLoader, `batch_size` is the loader's, unless the call gives another.
    Otherwise it is None.
    """

    def __init__(self, images: Any, labels: Any, mirror: bool, batch_size: Any) -> None:
        images = torch.from_numpy(images) if isinstance(images, np.ndarray) else images
        self._images, self._labels, self._mirror = images, labels, mirror
        self.batch_size: int | None = None
        self._stored: tuple[Pixels, Array] | None = None
        if isinstance(images, DataLoader):
            self._images = _with_batch_size(images, batch_size)
            self.batch_size = self._images.batch_size
            _check_pairs_with(images, labels)
        elif not isinstance(images, IterableDataset):
            ImageSource(images)  # This raises an error if the images cannot be a dataset.
            self._stored = _as_stored(images, labels)
        with keeping_generators(self._images):
            self._first = self._first_image()
        self.height = self._first.shape[2]

    def fit_head(self, model: nn.Module) -> tuple[str, ...]:
        """Give a pretrained model a new last layer if the images' classes are not its own.

        Returns a name for each of the model's outputs.
        """
        dataset, traits = self._images, traits_of(model)
        while isinstance(dataset, DataLoader | Subset):
            dataset = dataset.dataset
        names = () if self._labels is not None else getattr(dataset, "classes", None) or ()
        names, is_mapped = tuple(map(str, names)), getattr(dataset, "target_transform", None)
        if names and not is_mapped and (traits.is_encoder or traits.is_classifier):
            examples = with_accepted_channels(model, as_input(model, self._first[[0, 0]]))
            if traits.classes and names != traits.new_head:
                differ = bool(as_outputs(names, traits.classes)[2])
            else:
                differ = traits.is_encoder or len(names) != count_classes(model, examples)
            if differ:
                give_new_head(model, names, examples)
        with keeping_generators(self._images):
            outputs = check_classes(model, ImageSource(self._first), dataset if names else None)
        return tuple(map(str, range(outputs)))

    def source(
        self, classes: tuple[str, ...], checksum: str, batch_size: int, uses_sampler: bool = True
    ) -> Images | BatchSource:
        """Return the images in the form that the trainer reads.

        If `uses_sampler` is false, a DataLoader's own sampler is ignored.
        Only its workers and its collate function are then used.
        """
        if self._stored:
            pixels, labels = self._stored
            check_labels(torch.from_numpy(labels), len(classes))
            return Images(pixels, labels, np.arange(len(labels)), classes, self._mirror, checksum)
        source = self._users_source(classes, batch_size, uses_sampler)
        source.checksum = checksum
        return source

    def checksum(self, folder: Path) -> str:
        """Hash the images, their labels, and the order in which a DataLoader yields them.

        Random transforms and samplers are seeded for this, so the hash is the same in every run.
        The hash of image files that are read lazily is cached in `folder`.
        """
        stored = self._stored[0] if self._stored else getattr(self._dataset, "stored", None)
        with private_generators(CPU), keeping_generators(self._images):
            seed_everything([0], CPU)
            seed_generators(self._images)
            order = self._order()
            if not (isinstance(stored, LazyPixels) and self._is_plain):
                return self._hashed(order)
            # The first image is part of the key, since it shows how files are resized and cropped.
            labels = self._labels if self._labels is not None else self._dataset.labels
            parts = stored.rows, class_indices(labels, len(stored)), stored[0], self._mirror
            cache_key = hashlib.sha256(
                b"".join(np.asarray(part).tobytes() for part in parts) + order
            )
            cache_folder = folder / ".hashes"
            return remembered(
                stored.files, cache_key.hexdigest(), lambda: self._hashed(order), cache_folder
            )

    @property
    def _dataset(self) -> Any:
        return self._images.dataset if isinstance(self._images, DataLoader) else self._images

    @property
    def _is_plain(self) -> bool:
        """Return whether none of the user's code runs between the files and the batches."""
        is_our_dataset = type(self._dataset) is LabelledImages
        if not isinstance(loader := self._images, DataLoader):
            return is_our_dataset
        return (
            is_our_dataset and type(loader) is DataLoader and loader.collate_fn is default_collate
        )

    def _first_image(self) -> Tensor:
        if self._stored:
            return ImageSource(self._images).first()
        source = self._users_source((), 2, uses_sampler=False)
        if source.has_positions and not len(source):
            raise RobustlensError("There must be at least one image.")
        check_images(images := source.examples().permute(0, 3, 1, 2)[:1])
        return images

    def _users_source(
        self, classes: tuple[str, ...], batch_size: int, uses_sampler: bool
    ) -> FromDataset:
        """Wrap the user's Dataset or DataLoader in the kind of batch source that suits it."""
        is_loader = isinstance(self._images, DataLoader)
        loader = self._images
        if not is_loader:
            loader = DataLoader(self._images, batch_size, collate_fn=collated)
        is_stream = isinstance(loader.dataset, IterableDataset) or loader.batch_sampler is None
        kind = (
            FromStream if is_stream else FromLoader if is_loader and uses_sampler else FromDataset
        )
        return kind(loader, self._labels, classes, self._mirror)

    def _order(self) -> bytes:
        """Return the indices in each of a DataLoader's batches, as bytes to hash.

        This iterates a copy of the sampler, because a sampler may count how often it was iterated.
        """
        if not isinstance(self._images, DataLoader) or isinstance(self._dataset, IterableDataset):
            return b""
        sampler = copy.deepcopy(self._images.batch_sampler, {id(self._dataset): self._dataset})
        return repr([[int(index) for index in batch] for batch in sampler or ()]).encode()

    def _hashed(self, order: bytes) -> str:
        """Read all the images and labels, and hash them together with `order`.

        The pixels are hashed as uint8 if every image can be stored so exactly, and otherwise as
        floats. Both hashes are computed in the same pass.
        """
        as_bytes, floats, labels, are_bytes = hashlib.sha256(), hashlib.sha256(), [], True
        for pixels, chunk_labels in self._chunks():
            exact = np.ascontiguousarray(scaled(pixels, 255 if pixels.dtype == np.uint8 else 1))
            if are_bytes := are_bytes and exact.dtype == np.uint8:
                as_bytes.update(exact.data)
            floats.update(np.ascontiguousarray(as_floats(pixels).clip(0, 1)).data)
            labels.append(chunk_labels.tobytes())
        checksum = as_bytes if are_bytes else floats
        checksum.update(b"".join(labels) + bytes([self._mirror]) + order)
        return checksum.hexdigest()

    def _chunks(self) -> Iterator[tuple[Array, Array]]:
        if self._stored:
            yield from zip_longest(chunks(self._stored[0]), [self._stored[1]], fillvalue=NO_LABELS)
            return
        size = max(CHUNK_VALUES // 4 // self._first.numel(), 2)
        source = self._users_source((), size, uses_sampler=False)
        batches = torch.arange(len(source)).split(size) if source.has_positions else ()
        for pixels, labels in source.read(batches):
            yield pixels.cpu().numpy(), labels.cpu().numpy()


def _as_stored(images: Any, labels: Any) -> tuple[Pixels, Array] | None:
    """Return the pixels and labels if the images are fixed data, and otherwise None.

    Images count as fixed if reading them again could never give different values.
    """
    if type(images) is LabelledImages:
        pixels, labels = images.stored, images.labels if labels is None else labels
    elif isinstance(images, Tensor):
        ImageSource(images).first()
        check_images(images)
        pixels = images.detach().cpu().float().permute(0, 2, 3, 1).numpy()
    else:
        return None
    if labels is None:
        raise RobustlensError("These images come without labels. Pass `labels`.")
    return pixels, class_indices(labels, len(pixels))


def _with_batch_size(loader: "DataLoader[Any]", batch_size: Any) -> "DataLoader[Any]":
    """Return the loader, or a copy of it with `batch_size` if its own is different."""
    if batch_size in (None, loader.batch_size):
        return loader
    if loader.batch_size is None or not isinstance(batch_size, int) or batch_size < 1:
        raise RobustlensError("This DataLoader makes its own batches. Leave batch_size out.")
    batches, loader = BatchSampler(loader.sampler, batch_size, loader.drop_last), copy.copy(loader)
    vars(loader).update(batch_size=batch_size, batch_sampler=batches)
    return loader


def _check_pairs_with(loader: "DataLoader[Any]", labels: Any) -> None:
    """Refuse separate labels for a loader that does not keep the order of its dataset.

    Such labels would be ambiguous: they could follow the dataset's order or the sampler's.
    """
    is_in_order = isinstance(loader.dataset, IterableDataset) or (
        isinstance(loader.sampler, SequentialSampler) and loader.batch_size
    )
    if labels is not None and not is_in_order:
        raise RobustlensError(SHUFFLED.format("`labels`"))

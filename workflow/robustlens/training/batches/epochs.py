"""Orders and augments an epoch's batches, and gives this process its part of each batch."""

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Generator, Tensor

from robustlens.datasets.batching import ImageSource
from robustlens.datasets.pixels import Rows
from robustlens.errors import RobustlensError
from robustlens.runtime.hardware.devices import to_float_images
from robustlens.runtime.modes import seed_everything
from robustlens.runtime.sampling import choose_images
from robustlens.specs import Model, Recipe
from robustlens.training.batches.augmentation import (
    distorted,
    mixed,
    padded_crop,
    resized_crop,
    smoothed,
)
from robustlens.training.batches.sources import BatchSource, Examples
from robustlens.training.step.processes import Processes

ALL = slice(None)


@dataclass(frozen=True)
class Batch:
    """A `Batch` is this process's part of one step's images. `share` is its share of them all."""

    images: Tensor  # floats (N, C, H, W) in [0, 1]
    labels: Tensor  # class indices or, if they are smoothed or mixed, probabilities (N, classes)
    indices: Tensor  # positions in the training set; extra images are numbered after its end
    share: float = 1.0


class Batches:
    """Produces a training's augmented batches, epoch by epoch.

    The same seed gives the same batches from any source, and over any number of processes.
    """

    def __init__(
        self,
        spec: Model,
        source: BatchSource,
        extra: BatchSource | None,
        device: torch.device,
        processes: Processes,
    ) -> None:
        self.source, self.extra, self._recipe = source, extra, spec.recipe
        self._device, self._processes = device, processes
        # A pretrained model's dataset is stored at whichever size that model states.
        is_at_its_size = spec.dataset.fitting and spec.dataset.fitting.crops
        self._side = None if is_at_its_size else spec.dataset.size
        _check_can_be_batched(source, spec.recipe, processes)
        self.held_out = _held_out(len(source), spec.recipe)
        self._positions = torch.from_numpy(np.setdiff1d(np.arange(len(source)), self.held_out))
        self.steps_per_epoch = source.count_steps(self._positions, spec.recipe.batch_size)
        if not self.steps_per_epoch:
            raise RobustlensError("The DataLoader gives no batch. Lower its batch_size.")
        self.classes, self.takes_grey = len(source.classes), False

    def examples(self) -> Tensor:
        """Return two images, at the size and with the channels that the network gets."""
        images = to_float_images(self._as_taken(self.source.examples().to(self._device)))
        side = self._side if self._crops_are_resized(images.shape[2]) else None
        return images[..., :side, :side].contiguous()

    def sample_to_measure(self, count: int) -> ImageSource:
        """Return `count` of the training images, chosen at random but the same in every call."""
        positions = self._positions.numpy()
        return self.source.to_measure(positions[choose_images(len(positions), count)])

    def epoch(self, number: int, generator: Generator) -> Iterator[Batch]:
        """Yield the batches of epoch `number`.

        Seed torch's generators first, with the same seed in every process. `generator` is torch's
        default generator for the device.
        """
        own = self.source.order(self._positions, self._recipe.batch_size, number)
        own, extra = self._with_extra(own) if self.extra else (own, [])
        mixes = self._recipe.cutmix or self._recipe.mixup
        mixing = np.random.RandomState(int(torch.randint(2**32, ()))) if mixes else None
        generator = self._augmentation_generator(generator, own)
        counts = [len(first) + len(second) for first, second in _paired(own, extra)]
        # An image is mixed with any other in its batch, so every process then reads all rows.
        rows = [ALL if mixes else self._processes.part_of(count)[0] for count in counts]
        for step, (pixels, labels, indices) in enumerate(self._read(own, extra, rows)):
            count, part = (counts[step], rows[step]) if counts else (len(labels), ALL)
            images = self._augmented(pixels, generator, count, part)
            if mixing:
                images, labels = mixed(images, labels, self.classes, self._recipe, mixing)
            if self._recipe.label_smoothing:
                labels = smoothed(labels, self.classes, self._recipe.label_smoothing)
            local_rows, share = self._processes.part_of(count)
            yielded_rows = local_rows if mixes and self._processes.count > 1 else ALL
            yield Batch(images[yielded_rows], labels[yielded_rows], indices[yielded_rows], share)

    def _with_extra(self, batches: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Replace a share of each batch by extra images, which are drawn with replacement."""
        assert self.extra is not None
        own, extra = [], []
        for batch in batches:
            count = int(self._recipe.extra_share * len(batch) + 1e-9)
            own.append(batch[torch.randperm(len(batch))[count:].sort().values])
            extra.append(torch.randint(len(self.extra), (count,)))
        return own, extra

    def _augmentation_generator(self, generator: Generator, batches: list[Tensor]) -> Generator:
        """Return the generator for augmentation, which is the same in all processes.

        The global generators are also reseeded to differ between processes, since attacks and
        dropout draw from them.
        """
        if self._processes.count == 1:
            return generator
        self._processes.check_same(
            hashlib.sha256(torch.cat(batches).numpy().tobytes()).hexdigest(),
            "The processes' loaders give different batches. Give every process the same loader, "
            "without a DistributedSampler: robustlens shares out each batch itself.",
        )
        shared = Generator(generator.device).set_state(generator.get_state())
        seed_everything([torch.initial_seed(), self._processes.rank], self._device)
        return shared

    def _read(
        self, own: list[Tensor], extra: list[Tensor], rows: list[slice]
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield the pixels, labels and positions of the given rows of each batch."""
        if not self.source.has_positions:
            for pixels, labels in map(self._on_device, self.source.read([])):
                yield pixels, labels, torch.arange(len(labels), device=self._device)
            return
        first_extra = len(self.source)
        pairs = zip(_paired(own, extra), rows, strict=True)
        indices = [
            torch.cat([own_batch, first_extra + extra_batch])[part]
            for (own_batch, extra_batch), part in pairs
        ]
        wanted = [[batch[batch < first_extra] for batch in indices]]
        wanted.append([batch[batch >= first_extra] - first_extra for batch in indices])
        readers = [
            source.read(non_empty)
            if source and (non_empty := list(filter(len, batches)))
            else iter(())
            for source, batches in zip((self.source, self.extra), wanted, strict=True)
        ]
        placed = torch.cat(indices).to(self._device).split(list(map(len, indices)))
        for step, positions in enumerate(placed):
            parts = [
                self._on_device(next(reader))
                for reader, batches in zip(readers, wanted, strict=True)
                if len(batches[step])
            ]
            yield *(_joined(*parts) if parts[1:] else parts[0]), positions

    def _on_device(self, examples: Examples) -> Examples:
        pixels, labels = examples
        return self._as_taken(pixels).to(self._device), labels.to(self._device)

    def _as_taken(self, pixels: Tensor) -> Tensor:
        """Reduce the pixels to one channel if the network takes grey images."""
        if not self.takes_grey:
            return pixels
        if (pixels != pixels[..., :1]).any():
            raise RobustlensError("The network takes one channel, so all its images must be grey.")
        return pixels[..., :1].contiguous()

    def _crops_are_resized(self, height: int) -> bool:
        """Return whether the images are stored larger than the network's input, to be cropped.

        Photographs are stored that way.
        """
        return bool(self._side and self.source.fills_batches and height > self._side)

    def _augmented(self, pixels: Tensor, generator: Generator, count: int, rows: slice) -> Tensor:
        """Augment `pixels`, which are some `rows` of a batch of `count`, with those rows' draws."""
        recipe, mirror = self._recipe, self.source.mirror and self._recipe.mirror
        if self._side and self._crops_are_resized(pixels.shape[1]):
            images = resized_crop(pixels, self._side, mirror, generator, count, rows)
        elif recipe.augment:
            images = padded_crop(pixels, mirror, generator, count, rows, recipe.padding)
        else:
            images = to_float_images(pixels)
        return distorted(images, recipe) if recipe.rand_augment or recipe.erasing else images


def _paired(own: list[Tensor], extra: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    return itertools.zip_longest(own, extra, fillvalue=torch.zeros(0, dtype=torch.long))


def _joined(own: Examples, extra: Examples) -> Examples:
    """Concatenate a batch's training images and its extra images."""
    if own[0].shape[1:] != extra[0].shape[1:] or own[1].shape[1:] != extra[1].shape[1:]:
        raise RobustlensError(
            f"The extra images are {tuple(extra[0].shape[1:])} and the training images "
            f"{tuple(own[0].shape[1:])}. Give both one size, and class indices as labels."
        )
    images = torch.cat([to_float_images(pixels) for pixels, _ in (own, extra)])
    return images.permute(0, 2, 3, 1), torch.cat([own[1], extra[1]])


def _held_out(images: int, recipe: Recipe) -> Rows:
    """Choose the positions that are not trained on, which are the same for every seed."""
    count = recipe.held_out
    if recipe.most_held_out:
        count = min(count, int(recipe.most_held_out * images))
    if count >= images:
        raise RobustlensError(f"held_out={count} leaves none of the {images} images. Lower it.")
    return choose_images(images, count)


def _check_can_be_batched(source: BatchSource, recipe: Recipe, processes: Processes) -> None:
    """Refuse options that a stream cannot serve, and a batch with fewer images than processes."""
    needs = {
        "held_out": recipe.held_out,
        "extra": recipe.extra_share,
        "training over several processes": processes.count > 1,
    }
    for name in (name for name, is_used in needs.items() if is_used and not source.has_positions):
        raise RobustlensError(
            f"These images can only be iterated, and {name} must choose among them. Pass a Dataset "
            "that can be indexed, or leave that setting out."
        )
    if recipe.batch_size < processes.count:
        raise RobustlensError(
            f"A batch of {recipe.batch_size} cannot be shared among {processes.count} processes. "
            "Raise batch_size, which is their total."
        )

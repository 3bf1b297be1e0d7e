"""A user's images as a Dataset."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset

from robustlens.datasets import archive_named
from robustlens.datasets.batching import ImageSource, LabelledImages
from robustlens.datasets.images import read_images
from robustlens.datasets.own.class_names import as_outputs
from robustlens.datasets.own.collection import Classes, listed_outputs, open_images
from robustlens.datasets.own.pictures import Size, resized
from robustlens.datasets.pixels import held_if_small
from robustlens.datasets.public import cifar10
from robustlens.datasets.public.sources import read_members
from robustlens.errors import RobustlensError
from robustlens.runtime.hardware.memory import LARGEST_SIDE
from robustlens.runtime.reading.checks import check_class_count, check_images
from robustlens.runtime.reading.classifier import count_classes
from robustlens.runtime.reading.traits import Traits, traits_of
from robustlens.runtime.sampling import choose_images
from robustlens.storage import read_array


def load_images(
    path: str | Path,
    size: int | None = None,
    split: str = "test",
    count: int | None = None,
    classes: Classes = None,
    *,
    model: nn.Module | None = None,
    first: bool = False,
) -> LabelledImages:
    """Class folders, an .npz file, CIFAR-10's binary folder, or a file of results/datasets.

    With `size`, each image's central square is resized to that side. `count` takes a fixed random
    subset or, with `first`, the first images, as RobustBench does.

    `classes` lists the model's classes in the order of its outputs, or maps the folders'
    names to outputs. The default is their sorted order, as in torchvision. Images that would take
    more than 256 MiB stay on the disk, and are read as they are needed.

    A pretrained `model` brings its own resizing and crop, and finds its outputs by the folders'
    names or WordNet ids. `size` and `classes` overrule it.
    """
    images, doubt = images_and_doubt(path, size, split, count, classes, traits_of(model), first)
    # Images with other classes than the model's may still be compared, and no count will pass them.
    outputs = len(traits_of(model).classes)
    if doubt and outputs in (0, len(images.classes)):
        raise RobustlensError(doubt)
    return images


def images_and_doubt(
    path: str | Path,
    size: int | None,
    split: str,
    count: int | None,
    classes: Classes,
    traits: Traits,
    first: bool = False,
) -> tuple[LabelledImages, str]:
    """A doubt about the order of the classes matters only where their labels meet a model."""
    if size is not None and not 1 <= size <= LARGEST_SIDE:
        raise RobustlensError(f"size must be from 1 to {LARGEST_SIDE:,}, not {size:,}.")
    cropping: Size | None = size or traits.cropping
    path, cifar = Path(path).expanduser(), archive_named("cifar10")
    if count is not None and count < 1:
        raise RobustlensError(f"count must be at least 1, not {count}.")
    if split not in ("train", "test", "val"):
        raise RobustlensError(f"split must be train, test or val, not '{split}'.")
    part, doubt = "train" if split == "train" else "test", ""
    is_numbered = path.suffix == ".h5" or (path / "test_batch.bin").exists()
    if path.suffix == ".h5" and path.exists():
        stored = read_images(path, part, count, first)
        pixels, labels, names, ids = stored.pixels, stored.labels, stored.classes, stored.ids
        present = np.unique(read_array(path, f"{part}/labels"))
    elif (path / "test_batch.bin").exists():
        whole = cifar10.parse(read_members(cifar, path))
        ids = choose_images(len(getattr(whole, part)[1]), count or len(whole.train[1]), first)
        (pixels, labels), names = (array[ids] for array in getattr(whole, part)), whole.classes
        present = np.arange(len(names))
    else:
        found = open_images(path, classes, split == "val")
        pixels, labels = found.read(part, cropping, count, first)
        ids = choose_images(found.count(part), len(labels), first)
        names = found.classes * found.complete
        doubt, present = found.doubt, np.unique(found.parts[part][1])
    pixels = resized(pixels, cropping)
    if classes and is_numbered:
        outputs, names = listed_outputs(names, classes, path)
        labels, present = outputs[labels], np.unique(outputs[present])
    elif traits.classes and names and not classes:
        outputs, names, doubt = as_outputs(names, traits.classes)
        labels, present = outputs[labels], np.unique(outputs[present])
    stored_pixels, indices = held_if_small(pixels), torch.from_numpy(labels)
    return LabelledImages(
        stored_pixels, indices, names, tuple(present.tolist()), ids.tolist()
    ), doubt


def check_classes(model: nn.Module, source: ImageSource, images: Any) -> int:
    """The model's number of classes, which must be that of any class folders behind `images`."""
    check_images(first := source.first())
    outputs = count_classes(model, first)
    while isinstance(images, DataLoader | Subset):
        images = images.dataset
    count = len(getattr(images, "classes", None) or ())
    if count and isinstance(images, LabelledImages):
        check_class_count(count, outputs, _mismatch(images.classes, model))
    elif count and count != outputs and not _translates_labels(images, count):
        raise RobustlensError(
            f"The images have {count} classes but the model has {outputs}, so their labels do not "
            "correspond. Give the dataset a target_transform to its outputs, or pass `labels`."
        )
    return outputs


def _mismatch(classes: tuple[str, ...], model: nn.Module) -> str:
    """For a model that names its classes, what stands between those and the images'."""
    if not (named := traits_of(model).classes):
        return ""
    return as_outputs(classes, named)[2] or "Read the images with load_images(..., model=model)."


def _translates_labels(dataset: Any, classes: int) -> bool:
    if getattr(dataset, "target_transform", None) is not None:
        return True
    source = ImageSource(dataset)
    ((_, labels),) = source.batches([np.linspace(0, len(source) - 1, 8).astype(np.int64)])
    return labels is not None and bool(labels.max() >= classes)

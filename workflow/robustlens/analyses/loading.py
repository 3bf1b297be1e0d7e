"""A user's images as a Dataset."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Subset

from robustlens.datasets import archive_named, cifar10
from robustlens.datasets.batching import ImageSource, LabelledImages
from robustlens.datasets.images import read_images
from robustlens.datasets.own import Classes, open_images
from robustlens.datasets.pictures import resized
from robustlens.datasets.sources import read_members
from robustlens.errors import RobustlensError
from robustlens.runtime.checks import check_class_count, check_images, count_classes
from robustlens.runtime.sampling import choose_images


def load_images(
    path: str | Path,
    size: int | None = None,
    split: str = "test",
    count: int | None = None,
    classes: Classes = None,
) -> LabelledImages:
    """Class folders, an .npz file, CIFAR-10's binary folder, or a file of results/datasets.

    With `size`, each image's central square is resized to that side. `count` takes a fixed random
    subset. `classes` lists the model's classes in the order of its outputs, or maps the folders'
    names to outputs. The default is their sorted order, as in torchvision.
    """
    path, cifar = Path(path).expanduser(), archive_named("cifar10")
    if count is not None and count < 1:
        raise RobustlensError(f"count must be at least 1, not {count}.")
    if split not in ("train", "test", "val"):
        raise RobustlensError(f"split must be train, test or val, not '{split}'.")
    part = "train" if split == "train" else "test"
    if classes and (path.suffix == ".h5" or (path / "test_batch.bin").exists()):
        raise RobustlensError(f"The classes of {path} are fixed. Leave `classes` out.")
    if path.suffix == ".h5" and path.exists():
        stored = read_images(path, part, count)
        pixels, labels, names = stored.pixels, stored.labels, stored.classes
    elif (path / "test_batch.bin").exists():
        whole = cifar10.parse(read_members(cifar, path))
        ids = choose_images(len(getattr(whole, part)[1]), count or len(whole.train[1]))
        (pixels, labels), names = (array[ids] for array in getattr(whole, part)), whole.classes
    else:
        found = open_images(path, classes, split == "val")
        (pixels, labels), names = found.read(part, size, count), found.classes * found.complete
    pixels = resized(pixels, size)
    return LabelledImages(torch.from_numpy(pixels), torch.from_numpy(labels), names)


def check_classes(model: nn.Module, source: ImageSource, images: Any) -> int:
    """The model's number of classes, which must be that of any class folders behind `images`."""
    check_images(first := source.first())
    outputs = count_classes(model, first)
    while isinstance(images, DataLoader | Subset):
        images = images.dataset
    count = len(getattr(images, "classes", None) or ())
    if count and isinstance(images, LabelledImages):
        check_class_count(count, outputs)
    elif count and count != outputs:  # another's dataset may well translate its labels
        message = f"The images have {count} classes but the model has {outputs}. Check the labels."
        warnings.warn(message, stacklevel=3)
    return outputs

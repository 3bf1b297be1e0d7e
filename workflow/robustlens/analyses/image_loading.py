"""Loads a user's images as a Dataset, and checks that their classes match a model's."""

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
from robustlens.datasets.pixels import load_if_small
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
    """Load labelled images as a Dataset.

    `path` is a folder of class folders, an .npz file, CIFAR-10's binary folder, or a file in
    results/datasets. Images that would take more than 256 MiB stay on the disk, and are read as
    they are needed.

    With `size`, each image's central square is resized to that side length. `count` takes a fixed
    random subset or, with `first`, the first images, as RobustBench does.

    `classes` lists the model's classes in the order of its outputs, or maps the folders' names to
    outputs. By default the folders are numbered in sorted order, as in torchvision.

    If you pass a pretrained `model`, the images are resized and cropped as it expects, and the
    folders are matched to its outputs by their names or WordNet ids. `size` and `classes` override
    these choices.
    """
    images, label_problem = images_and_label_problem(
        path, size, split, count, classes, traits_of(model), first
    )
    # If the images and the model have different numbers of classes, the images may still be used
    # to compare layers, and `check_classes` refuses them wherever their labels are needed.
    outputs = len(traits_of(model).classes)
    if label_problem and outputs in (0, len(images.classes)):
        raise RobustlensError(label_problem)
    return images


def images_and_label_problem(
    path: str | Path,
    size: int | None,
    split: str,
    count: int | None,
    classes: Classes,
    traits: Traits,
    first: bool = False,
) -> tuple[LabelledImages, str]:
    """Load images as `load_images` does, and say why their labels may not match the model's.

    That message is empty if there is no such reason. It is returned and not raised, because the
    order of the classes matters only if the labels are used with a model.
    """
    if size is not None and not 1 <= size <= LARGEST_SIDE:
        raise RobustlensError(f"size must be from 1 to {LARGEST_SIDE:,}, not {size:,}.")
    cropping: Size | None = size or traits.cropping
    path, cifar = Path(path).expanduser(), archive_named("cifar10")
    if count is not None and count < 1:
        raise RobustlensError(f"count must be at least 1, not {count}.")
    if split not in ("train", "test", "val"):
        raise RobustlensError(f"split must be train, test or val, not '{split}'.")
    part, label_problem = "train" if split == "train" else "test", ""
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
        collection = open_images(path, classes, split == "val")
        pixels, labels = collection.read(part, cropping, count, first)
        ids = choose_images(collection.count(part), len(labels), first)
        names = collection.classes * collection.complete
        label_problem, present = collection.order_ambiguity, np.unique(collection.parts[part][1])
    pixels = resized(pixels, cropping)
    if classes and is_numbered:
        outputs, names = listed_outputs(names, classes, path)
        labels, present = outputs[labels], np.unique(outputs[present])
    elif traits.classes and names and not classes:
        outputs, names, label_problem = as_outputs(names, traits.classes)
        labels, present = outputs[labels], np.unique(outputs[present])
    stored_pixels, indices = load_if_small(pixels), torch.from_numpy(labels)
    return LabelledImages(
        stored_pixels, indices, names, tuple(present.tolist()), ids.tolist()
    ), label_problem


def check_classes(model: nn.Module, source: ImageSource, images: Any) -> int:
    """Return the model's number of classes, and refuse images that have a different number.

    `images` is the user's Dataset or DataLoader. Only a dataset that lists its `classes`, as class
    folders do, is checked. Pass None if the labels were given separately.
    """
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
    """Explain why the images' classes do not match the model's, if the model names its classes."""
    if not (model_classes := traits_of(model).classes):
        return ""
    return (
        as_outputs(classes, model_classes)[2]
        or "Read the images with load_images(..., model=model)."
    )


def _translates_labels(dataset: Any, classes: int) -> bool:
    """Guess whether the dataset maps its labels to a model's outputs by itself.

    It does if it has a `target_transform`, or if one of eight sampled labels is too large for its
    own `classes`.
    """
    if getattr(dataset, "target_transform", None) is not None:
        return True
    source = ImageSource(dataset)
    ((_, labels),) = source.batches([np.linspace(0, len(source) - 1, 8).astype(np.int64)])
    return labels is not None and bool(labels.max() >= classes)

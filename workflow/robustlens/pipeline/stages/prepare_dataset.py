"""Turns a dataset's raw files, or generated digits, into one HDF5 file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from robustlens.datasets import DATASETS, OWN_IMAGES
from robustlens.datasets.images import Contents, Split, write_dataset
from robustlens.datasets.own.class_names import as_outputs
from robustlens.datasets.own.collection import reopened
from robustlens.datasets.own.pictures import Size, resized
from robustlens.datasets.pixels import select_rows
from robustlens.datasets.public.sources import read_members
from robustlens.pipeline.stages.download_dataset import obtain
from robustlens.runtime.reading.traits import Traits, traits_of
from robustlens.runtime.sampling import choose_images
from robustlens.specs import Dataset, Fitting
from robustlens.specs.arguments import from_text
from robustlens.specs.credentials import revealed


def run(spec: Dataset, data_dir: Path | None) -> None:
    """Write the dataset. With a `fitting`, its crops and labels are those that one model takes."""
    if spec.fitting:
        contents = _fitted(spec, spec.fitting, data_dir)
    else:
        contents = _contents(spec, spec.size, data_dir)
    write_dataset(spec.path, contents, spec.to_json())


def _contents(spec: Dataset, size: Size, data_dir: Path | None) -> Any:
    """Load or generate the dataset's images at `size`."""
    if spec.own:
        return OWN_IMAGES.load()(spec.own, size)
    kind = DATASETS.find(spec.name)
    if not kind.archives:
        return kind.load()(spec.train_images, size, spec.seed)
    files: dict[str, bytes] = {}
    for source in spec.sources:
        files |= read_members(kind.archives[source.name], obtain(source, data_dir))
    contents = kind.load()(files, size)
    return _with_part(contents, spec.train_images) if spec.train_images else contents


def _with_part(contents: Contents, images: int) -> Contents:
    """Keep only this many training images.

    The same images are chosen at every run, and a larger subset contains each smaller subset.
    """
    pixels, labels = contents.train
    rows = choose_images(len(labels), images)
    return replace(contents, train=(pixels[rows], labels[rows]))


def _fitted(spec: Dataset, fitting: Fitting, data_dir: Path | None) -> Contents:
    """Return the dataset with the crop that a model takes, and labelled as `fitting` asks."""
    traits = _traits(fitting)
    size = traits.cropping if traits.cropping and fitting.crops else spec.size
    contents = _cropped(spec, size, fitting.train_images, data_dir)
    if traits.classes and fitting.labels != "own" and not (spec.own and spec.own.classes):
        outputs, names, mismatch = as_outputs(contents.classes, traits.classes)
        contents = replace(_relabelled(contents, outputs, names), mismatch=mismatch)
    if fitting.labels == "restricted":
        present = np.unique(contents.test[1])
        new_labels = np.searchsorted(present, np.arange(len(contents.classes)))
        contents = _relabelled(
            contents, new_labels, tuple(contents.classes[label] for label in present)
        )
        contents = replace(contents, outputs=tuple(present.tolist()))
    return contents


def _traits(fitting: Fitting) -> Traits:
    """Build the model that the dataset is fitted to, and return what it says about itself."""
    if not (fitting.factory or fitting.location):
        return Traits()
    # Imported here, so that preparing any other dataset does not wait for torch.
    from robustlens.models.loading.checkpoints import build_and_load

    arguments = revealed(from_text(fitting.arguments))
    location = fitting.location or None
    network, _ = build_and_load(
        location, None, fitting.factory, arguments, None, None, is_final=False
    )
    return traits_of(network)


def _cropped(
    spec: Dataset, size: Size, train_images: int | None, data_dir: Path | None
) -> Contents:
    """Return the dataset resized or cropped to `size`.

    Only `train_images` training images are kept, since resizing may make them far larger.
    """

    def resized_subset(split: Split, count: int | None) -> Split:
        rows = choose_images(len(split[1]), len(split[1]) if count is None else count)
        return resized(select_rows(split[0], rows), size), split[1][rows]

    if spec.own:
        collection = reopened(spec.own)
        test = collection.read("test", size)
        has_train = train_images != 0 and "train" in collection.parts
        train = (
            collection.read("train", size, train_images) if has_train else resized_subset(test, 0)
        )
        return Contents(train, test, collection.classes, spec.own.mirror)
    # Archives of photographs are cropped as they are decoded, and other images afterwards.
    side = DATASETS.find(spec.name).side
    whole: Contents = _contents(spec, side or size, data_dir)
    return replace(
        whole,
        train=resized_subset(whole.train, train_images),
        test=resized_subset(whole.test, None),
    )


def _relabelled(contents: Contents, new_labels: Any, names: tuple[str, ...]) -> Contents:
    """Replace each label by its entry in `new_labels`, and the class names by `names`."""
    train, test = (
        (pixels, new_labels[labels]) for pixels, labels in (contents.train, contents.test)
    )
    return replace(contents, train=train, test=test, classes=names)

"""Raw files, or generated digits, to one uint8 HDF5 file."""

from pathlib import Path

import numpy as np

from robustlens.datasets import cifar10, digits, imagenette, svhn, tiny_imagenet
from robustlens.datasets.images import Contents, write_dataset
from robustlens.datasets.own import open_images
from robustlens.datasets.sources import ARCHIVES, read_members
from robustlens.errors import RobustlensError
from robustlens.specs import Dataset, OwnImages
from robustlens.stages.download_dataset import obtain


def run(spec: Dataset, data_dir: Path | None) -> None:
    write_dataset(spec.path, _contents(spec, data_dir), spec.to_json())


def _contents(spec: Dataset, data_dir: Path | None) -> Contents:
    if spec.own:
        return _own(spec.own, spec.size)
    if spec.source is None:
        assert spec.train_images is not None
        return digits.generate(spec.train_images, spec.size, spec.seed)
    files: dict[str, bytes] = {}
    for source in filter(None, (spec.source, spec.test_source)):
        files |= read_members(ARCHIVES[source.name], obtain(source, data_dir))
    match spec.name:
        case "cifar10":
            return cifar10.parse(files)
        case "svhn":
            return svhn.parse(files)
        case "tiny-imagenet":
            return tiny_imagenet.parse(files)
    return imagenette.parse(files, spec.size)


def _own(spec: OwnImages, size: int) -> Contents:
    classes = [name for name, _ in spec.classes] if spec.complete else dict(spec.classes)
    found = open_images(Path(spec.location), classes, spec.split == "val")
    if found.checksum() != spec.contents:
        raise RobustlensError(f"{found.path} changed while this job waited. Run Snakemake again.")
    parts = {part: found.read(part, size if spec.resized else None) for part in found.parts}
    train = parts.get("train", (np.zeros((0, size, size, 3), np.uint8), np.zeros(0, np.int64)))
    if train[0].shape[1:] != parts["test"][0].shape[1:]:
        raise RobustlensError(f"The splits of {found.path} differ in size. Give a `size`.")
    return Contents(train, parts["test"], found.classes, spec.mirror)

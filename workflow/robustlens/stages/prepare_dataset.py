"""Raw files, or generated digits, to one uint8 HDF5 file."""

from pathlib import Path

from robustlens.datasets import cifar10, digits, imagenette, svhn, tiny_imagenet
from robustlens.datasets.images import Contents, write_dataset
from robustlens.datasets.sources import ARCHIVES, read_members
from robustlens.specs import Dataset
from robustlens.stages.download_dataset import obtain


def run(spec: Dataset, data_dir: Path | None) -> None:
    write_dataset(spec.path, _contents(spec, data_dir), spec.to_json())


def _contents(spec: Dataset, data_dir: Path | None) -> Contents:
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

"""Raw files, or generated digits, to one uint8 HDF5 file."""

from pathlib import Path

from robustlens.datasets import cifar10, digits, imagenette
from robustlens.datasets.images import write_dataset
from robustlens.datasets.sources import ARCHIVES, read_members
from robustlens.specs import Dataset
from robustlens.stages.download_dataset import obtain


def run(spec: Dataset, data_dir: Path | None) -> None:
    if spec.source is None:
        assert spec.train_images is not None
        contents = digits.generate(spec.train_images, spec.size, spec.seed)
    else:
        files = read_members(ARCHIVES[spec.source.name], obtain(spec.source, data_dir))
        is_cifar = spec.name == "cifar10"
        contents = cifar10.parse(files) if is_cifar else imagenette.parse(files, spec.size)
    write_dataset(spec.path, contents, spec.to_json())

"""Raw files, or generated digits, to one uint8 HDF5 file."""

from pathlib import Path
from typing import Any

from robustlens.datasets import (
    DATASETS,
    OWN_IMAGES,
)
from robustlens.datasets.images import write_dataset
from robustlens.datasets.sources import read_members
from robustlens.pipeline.stages.download_dataset import obtain
from robustlens.specs import Dataset


def run(spec: Dataset, data_dir: Path | None) -> None:
    write_dataset(spec.path, _contents(spec, data_dir), spec.to_json())


def _contents(spec: Dataset, data_dir: Path | None) -> Any:
    if spec.own:
        return OWN_IMAGES.load()(spec.own, spec.size)
    kind = DATASETS.find(spec.name)
    if not kind.archives:
        return kind.load()(spec.train_images, spec.size, spec.seed)
    files: dict[str, bytes] = {}
    for source in spec.sources:
        files |= read_members(kind.archives[source.name], obtain(source, data_dir))
    return kind.load()(files, spec.size)

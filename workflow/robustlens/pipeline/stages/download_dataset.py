"""Make sure that a dataset's raw files are at hand. The output is only a receipt."""

from pathlib import Path

from robustlens.datasets import archive_named
from robustlens.datasets.public.sources import identify, locate
from robustlens.errors import RobustlensError
from robustlens.specs import Source
from robustlens.storage import write_receipt
from robustlens.storage.downloads import download


def run(spec: Source, data_dir: Path | None) -> None:
    obtain(spec, data_dir)
    write_receipt(spec.path, spec.to_json())


def obtain(spec: Source, data_dir: Path | None) -> Path:
    archive = archive_named(spec.name)
    copy = locate(archive, data_dir) or download(
        [archive.url, *archive.mirrors],
        archive.checksum,
        spec.path.with_name(archive.file_name),
        offline_home=f"DIR/{archive.file_name}, then add --config data_dir=DIR",
    )
    if identify(archive, copy) != spec.contents:
        raise RobustlensError(f"{copy} changed after this run was planned. Run Snakemake again.")
    return copy

"""Makes sure that a dataset's raw files are on disk."""

from pathlib import Path

from robustlens.datasets import archive_named
from robustlens.datasets.public.sources import identify, locate
from robustlens.errors import RobustlensError
from robustlens.specs import Source
from robustlens.storage import write_receipt
from robustlens.storage.downloads import download


def run(spec: Source, data_dir: Path | None) -> None:
    """Find or download the raw files, and write a receipt, which is the job's only output."""
    obtain(spec, data_dir)
    write_receipt(spec.path, spec.to_json())


def obtain(spec: Source, data_dir: Path | None) -> Path:
    """Return the path of the raw files, after downloading them if there is no copy yet.

    It is an error if their contents differ from those that the run was planned for.
    """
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

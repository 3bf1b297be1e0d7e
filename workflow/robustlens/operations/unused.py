"""Results that no target uses."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from robustlens.encoding import DIGEST_LENGTH, from_json
from robustlens.experiments.catalogue import Catalogue
from robustlens.freshness import stored_inputs, stored_spec
from robustlens.settings import Settings
from robustlens.specs import RESULTS, Network, Result, with_upstream
from robustlens.training.activity import running_job

DIGEST = "[0-9a-f]" * DIGEST_LENGTH
FILE_FOLDERS = (
    *("datasets", "evaluations", "activations", "comparisons"),
    *("distillations", "inversions", "embeddings"),
)


def unused_results(scales: Iterable[Settings]) -> list[Path]:
    """Files and folders. What the figures and tables on the disk were made from counts as used."""
    seen: set[Path] = set()
    used = {
        result.folder if isinstance(result, Network) else result.path.with_suffix("")
        for target in (*_targets(scales), *_behind_present_targets())
        for result in with_upstream(target, seen)
    }
    folders = [*RESULTS.glob(f"models/*/*/*-{DIGEST}/"), *RESULTS.glob(f"imported/*/*/*-{DIGEST}/")]
    files = [
        path
        for folder in FILE_FOLDERS
        for suffix in ("h5", "unfinished")
        for path in RESULTS.glob(f"{folder}/*-{DIGEST}.{suffix}")
    ]
    return sorted(
        [folder for folder in folders if folder not in used and not running_job(folder)]
        + [path for path in files if path.with_suffix("") not in used]
    )


def size_of(path: Path) -> int:
    return sum(one.stat().st_size for one in (path, *path.rglob("*")) if one.is_file())


def delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def _targets(scales: Iterable[Settings]) -> Iterator[Result]:
    """With `data_dir`'s copy of each dataset, whatever it is, and with the official one."""
    for settings in scales:
        datasets = settings.datasets.model_copy(update={"allow_samples": True})
        for data_dir in {settings.data_dir, None}:
            catalogue = Catalogue(
                settings.model_copy(update={"datasets": datasets, "data_dir": data_dir})
            )
            yield from map(catalogue.layout, catalogue.entries)


def _behind_present_targets() -> Iterator[Result]:
    for target in (*RESULTS.glob("figures/*.pdf"), *RESULTS.glob("tables/*.csv")):
        for path in stored_inputs(target):
            if spec := stored_spec(path):
                yield from_json(spec)

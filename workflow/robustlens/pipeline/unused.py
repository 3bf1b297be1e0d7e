"""Results that no target uses."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from robustlens.errors import RobustlensError
from robustlens.experiments.catalogue import Catalogue
from robustlens.pipeline.freshness import stored_sources
from robustlens.settings import Settings
from robustlens.settings.loading import SCALES, Layer, load_settings
from robustlens.specs import RESULTS, Result, with_upstream
from robustlens.specs.encoding import DIGEST_LENGTH, from_json
from robustlens.storage import RECEIPT, RESUME_STATE, read_metadata
from robustlens.training.activity import running_job

DIGEST = "[0-9a-f]" * DIGEST_LENGTH
FILE_FOLDERS = (
    *("datasets", "evaluations", "activations", "comparisons"),
    *("distillations", "inversions", "embeddings"),
)


def unused_results(layers: Sequence[Layer]) -> list[Path]:
    """Files and folders. `layers` are the config file and then the overrides.

    Unfinished trainings count as used, as does what the figures and tables on the disk rest on.
    """
    seen: set[Path] = set()
    wanted = *_needed_at_any_scale(layers), *_unfinished_models()
    paths = [result.path for one in wanted for result in with_upstream(one, seen)]
    for target in (*RESULTS.glob("figures/*.pdf"), *RESULTS.glob("tables/*.csv")):
        paths += stored_sources(target)
    used = {path.parent if path.name == RECEIPT else path.with_suffix("") for path in paths}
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


def delete(paths: Iterable[Path]) -> None:
    if any(Path(".snakemake", "locks").glob("*")):
        raise RobustlensError(
            "A workflow is running here, and may need these results. Wait for it or, if it was "
            "killed, run `robustlens run all --unlock`."
        )
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _needed_at_any_scale(layers: Sequence[Layer]) -> Iterator[Result]:
    """With the overrides and without. They need only suit the scale that they were given for."""
    chosen = load_settings(*layers)
    variants = [chosen]
    for given in (layers, layers[:1]):
        for scale in SCALES:
            with suppress(RobustlensError):
                if (settings := load_settings(*given, {"scale": scale})) not in variants:
                    variants.append(settings)
    for settings in variants:
        for catalogue in _catalogues(settings):
            for name in catalogue.entries:
                with suppress(*[] if settings is chosen else [RobustlensError]):
                    yield from catalogue.layout(name).needs  # its own path is that of every scale


def _catalogues(settings: Settings) -> Iterator[Catalogue]:
    """With `data_dir`'s copy of each dataset, whatever it is, and with the official one."""
    datasets = settings.datasets.model_copy(update={"allow_samples": True})
    for data_dir in {settings.data_dir, None}:
        yield Catalogue(settings.model_copy(update={"datasets": datasets, "data_dir": data_dir}))


def _unfinished_models() -> Iterator[Result]:
    for state in RESULTS.glob(f"models/*/*/*/{RESUME_STATE}"):
        yield from_json(read_metadata(state)["spec"])

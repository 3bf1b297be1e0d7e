"""Results that no target uses."""

import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.experiments.catalogue import Catalogue
from robustlens.identity.reads import files_among, recorded_reads
from robustlens.identity.sources import path_named
from robustlens.pipeline.locks import check_unlocked
from robustlens.pipeline.staleness.freshness import record_path, stored_sources
from robustlens.registry import changes
from robustlens.settings import Settings
from robustlens.settings.loading import SCALES, Layer, load_settings, with_values
from robustlens.specs import RESULTS, Model, Result, with_upstream
from robustlens.specs.encoding import DIGEST_LENGTH, from_json
from robustlens.storage import RECEIPT, RESUME_STATE, WEIGHTS, read_metadata, read_record
from robustlens.training import training_components
from robustlens.training.run.activity import running_job

DIGEST = "[0-9a-f]" * DIGEST_LENGTH
FILE_FOLDERS = (
    *("datasets", "evaluations", "activations", "comparisons"),
    *("distillations", "inversions", "embeddings"),
    *("audits", "transfers", "corruptions", "certificates"),
)


def unused_results(layers: Sequence[Layer], with_models: bool = False) -> list[Path]:
    """Files and folders. `layers` are the config file and then the overrides.

    A trained model may come from a config that `layers` lack, so it counts as used unless
    `with_models`. Unfinished trainings always do. So does what the figures and tables on the disk
    rest on, and any file that the config names or a user's code reads.
    """
    seen: set[Path] = set()
    wanted = *_needed_at_any_scale(layers), *_stored_models(RESUME_STATE)
    wanted += () if with_models else tuple(_stored_models(WEIGHTS))
    results = [result for one in wanted for result in with_upstream(one, seen)]
    paths = [result.path for result in results]
    paths += [_as_released(one).path for one in results if isinstance(one, Model)]
    configs = list(layers)
    for target in (*RESULTS.glob("figures/*.pdf"), *RESULTS.glob("tables/*.csv")):
        if record_path(target).exists() or _has_a_targets_name(target, layers):
            paths += stored_sources(target)
            configs.append((read_record(record_path(target)) or {}).get("config", {}))
    named = [path for config in configs for path in _paths_in(with_values(config))]
    for receipt in RESULTS.glob(f"*/*/*/*/{RECEIPT}"):
        if receipt in paths:
            named += files_among((read_record(receipt) or {}).get("reads", {}))
            named += files_among(recorded_reads(receipt.parent))
    used = {path.parent if path.name == RECEIPT else path.with_suffix("") for path in paths}
    folders = [*RESULTS.glob(f"models/*/*/*-{DIGEST}/"), *RESULTS.glob(f"imported/*/*/*-{DIGEST}/")]
    files = [
        path
        for folder in FILE_FOLDERS
        for suffix in ("h5", "unfinished")
        for path in RESULTS.glob(f"{folder}/*-{DIGEST}.{suffix}")
    ]
    unused = [folder for folder in folders if folder not in used and not running_job(folder)]
    unused += [path for path in files if path.with_suffix("") not in used]
    kept = {one for path in named for one in (path.resolve(), *path.resolve().parents)}
    return sorted(path for path in unused if path.resolve() not in kept)


def size_of(path: Path) -> int:
    return sum(one.stat().st_size for one in (path, *path.rglob("*")) if one.is_file())


def delete(paths: Iterable[Path]) -> None:
    check_unlocked()
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _has_a_targets_name(path: Path, layers: Sequence[Layer]) -> bool:
    """Any other file there is the user's own, and has no record."""
    return path.stem in Catalogue(load_settings(*layers)).targets


def _as_released(model: Model) -> Model:
    """Undoing an edit in a checkout brings this model back into use."""
    return replace(model, code=changes(training_components(model), as_released=True))


def _paths_in(part: Any) -> Iterator[Path]:
    """Every text of a config that names a file or a folder, under whatever key."""
    if isinstance(part, Mapping | list | tuple):
        for one in part.values() if isinstance(part, Mapping) else part:
            yield from _paths_in(one)
    elif isinstance(part, str | Path) and (path := path_named(part)):
        yield path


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


def _stored_models(file_name: str) -> Iterator[Result]:
    for file in RESULTS.glob(f"models/*/*/*/{file_name}"):
        yield from_json(read_metadata(file)["spec"])

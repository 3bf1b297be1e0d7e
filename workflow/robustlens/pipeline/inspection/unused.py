"""Finds and deletes the results that no target uses."""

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
from robustlens.pipeline.staleness.freshness import record_path, recorded_upstream_paths
from robustlens.registry import changes
from robustlens.settings import Settings
from robustlens.settings.loading import SCALES, Layer, load_settings, with_parsed_arguments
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
    """Return the files and folders under `results/` that no target of any scale uses.

    `layers` are the config file and then the overrides. A trained model may come from a config that
    `layers` lack, so it counts as used unless `with_models` is true. These always count as used:
    unfinished trainings, the results that the stored figures and tables rest on, and any file that
    the config names or a user's code reads.
    """
    seen: set[Path] = set()
    wanted = *_needed_at_any_scale(layers), *_stored_models(RESUME_STATE)
    wanted += () if with_models else tuple(_stored_models(WEIGHTS))
    results = [result for spec in wanted for result in with_upstream(spec, seen)]
    paths = [result.path for result in results]
    paths += [_as_released(result).path for result in results if isinstance(result, Model)]
    configs = list(layers)
    for target in (*RESULTS.glob("figures/*.pdf"), *RESULTS.glob("tables/*.csv")):
        if record_path(target).exists() or _has_a_targets_name(target, layers):
            paths += recorded_upstream_paths(target)
            configs.append((read_record(record_path(target)) or {}).get("config", {}))
    named_paths = [path for config in configs for path in _paths_in(with_parsed_arguments(config))]
    for receipt in RESULTS.glob(f"*/*/*/*/{RECEIPT}"):
        if receipt in paths:
            named_paths += files_among((read_record(receipt) or {}).get("reads", {}))
            named_paths += files_among(recorded_reads(receipt.parent))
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
    protected = {
        ancestor for path in named_paths for ancestor in (path.resolve(), *path.resolve().parents)
    }
    return sorted(path for path in unused if path.resolve() not in protected)


def size_of(path: Path) -> int:
    """Return the size in bytes of a file, or of all the files in a folder."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def delete(paths: Iterable[Path]) -> None:
    """Delete these files and folders, or raise an error if a workflow is running here."""
    check_unlocked()
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def _has_a_targets_name(path: Path, layers: Sequence[Layer]) -> bool:
    """Return whether a file is named after a target.

    Any other file among the figures and tables is the user's own, and has no record.
    """
    return path.stem in Catalogue(load_settings(*layers)).targets


def _as_released(model: Model) -> Model:
    """Return the spec that `model` has under the released code.

    That model counts as used, since undoing an edit in a checkout brings it back into use.
    """
    return replace(model, code=changes(training_components(model), as_released=True))


def _paths_in(part: Any) -> Iterator[Path]:
    """Yield every file or folder that a value in a config names, under whatever key."""
    if isinstance(part, Mapping | list | tuple):
        for value in part.values() if isinstance(part, Mapping) else part:
            yield from _paths_in(value)
    elif isinstance(part, str | Path) and (path := path_named(part)):
        yield path


def _needed_at_any_scale(layers: Sequence[Layer]) -> Iterator[Result]:
    """Yield the inputs of every target at every scale, both with the overrides and without.

    The overrides need only suit the scale that they were given for, so errors at other scales are
    ignored.
    """
    chosen = load_settings(*layers)
    variants = [chosen]
    for some_layers in (layers, layers[:1]):
        for scale in SCALES:
            with suppress(RobustlensError):
                if (settings := load_settings(*some_layers, {"scale": scale})) not in variants:
                    variants.append(settings)
    for settings in variants:
        for catalogue in _catalogues(settings):
            for name in catalogue.entries:
                with suppress(*[] if settings is chosen else [RobustlensError]):
                    # Only the inputs are yielded, since a target has the same path at every scale.
                    yield from catalogue.layout(name).needs


def _catalogues(settings: Settings) -> Iterator[Catalogue]:
    """Yield two catalogues: for the datasets in `data_dir`, even samples, and the official ones."""
    datasets = settings.datasets.model_copy(update={"allow_samples": True})
    for data_dir in {settings.data_dir, None}:
        yield Catalogue(settings.model_copy(update={"datasets": datasets, "data_dir": data_dir}))


def _stored_models(file_name: str) -> Iterator[Result]:
    """Yield the spec of each model whose folder holds a file of this name."""
    for file in RESULTS.glob(f"models/*/*/*/{file_name}"):
        yield from_json(read_metadata(file)["spec"])

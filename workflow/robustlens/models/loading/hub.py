"""Finds and fetches the files of pretrained models.

A model's location is `hf://OWNER/NAME`, or a folder that timm or transformers saved. Nothing here
imports torch. Only settings and weights are fetched, and never code.
"""

import json
import re
import shutil
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.specs.encoding import file_hash, short_hash

SCHEME = "hf://"
CONFIG, PROCESSOR = "config.json", "preprocessor_config.json"
SETTINGS = CONFIG, PROCESSOR, "processor_config.json"
WEIGHT_FILES = "model*.safetensors*", "pytorch_model*.bin*"  # in the order of preference
TOKENIZER = ["tokenizer_config.json", "tokenizer.json", "special_tokens_map.json", "vocab.json"]
TOKENIZER += ["merges.txt", "spiece.model"]
COPY_FOLDER = "pretrained"  # the folder in which the pipeline keeps its own copy of a model's files
INSTALL = "Pretrained models need timm and transformers: pip install 'robustlens[pretrained]'."


def is_pretrained(location: str | Path | None) -> bool:
    """Return whether `location` is on the Hugging Face hub or is a folder, not a weights file."""
    return bool(location) and (is_on_hub(location) or Path(str(location)).expanduser().is_dir())


def is_on_hub(location: str | Path | None) -> bool:
    """Return whether `location` names a model on the Hugging Face hub."""
    return str(location).lower().startswith(SCHEME[:-1])  # A Path keeps only one slash.


def folder_of(location: str | Path) -> Path:
    """Return the folder of a model's files, fetching them if needed, and refuse a partial model.

    A copy in Hugging Face's cache is used as it is, so a cluster's nodes need no connection.
    """
    if not all(map(find_spec, ("huggingface_hub", "timm", "transformers"))):
        raise RobustlensError(INSTALL)
    folder = (
        _fetched(*_repository(location)) if is_on_hub(location) else Path(location).expanduser()
    )
    if missing := _first_missing(folder):
        raise RobustlensError(
            f"{location} has no {missing}. Give a weights file, or an image model as timm's "
            "save_for_hf or transformers' save_pretrained leaves it, with its image processor."
        )
    return folder


def with_tokenizer(location: str | Path) -> Path:
    """Return the model's folder, after fetching a hub model's tokenizer if it is missing."""
    folder = folder_of(location)
    if is_on_hub(location) and not (folder / TOKENIZER[0]).exists():
        from huggingface_hub import snapshot_download

        with suppress(OSError):
            repository = _repository(location)[0]
            snapshot_download(repository, revision=folder.name, allow_patterns=TOKENIZER)
    if not (folder / TOKENIZER[0]).exists():
        raise RobustlensError(
            f"{location} has no {TOKENIZER[0]}, or that cannot be fetched. A zero-shot head needs "
            "a CLIP or SigLIP with its tokenizer."
        )
    return folder


def name_and_revision(location: str | Path, folder: Path) -> tuple[str, str]:
    """Return a model's name and its commit on the hub. A local folder has no commit.

    Hugging Face's cache names a model's folder after its commit.
    """
    return (
        (_repository(location)[0], folder.name)
        if is_on_hub(location)
        else (folder.resolve().name, "")
    )


def files_of(folder: Path) -> list[Path]:
    """Return a model's settings files, and its weight files in the most preferred format."""
    weights = next(filter(None, (sorted(folder.glob(pattern)) for pattern in WEIGHT_FILES)), [])
    return [*(folder / name for name in SETTINGS if (folder / name).exists()), *weights]


def contents_of(path: Path, with_weights: bool = True) -> str:
    """Return a hash of a weights file, or of the files in a pretrained model's folder."""
    if not path.is_dir():
        return file_hash(path)
    files = (file for file in files_of(path) if with_weights or file.name in SETTINGS)
    return short_hash(repr(list(map(file_hash, files))).encode())


def keep_copy(folder: Path, beside: Path) -> None:
    """Copy a model's files into the results folder `beside`.

    The results then stay usable if the cache is emptied, or if the original folder is moved.
    """
    (beside / COPY_FOLDER).mkdir(parents=True, exist_ok=True)
    for file in files_of(folder):
        shutil.copyfile(file, beside / COPY_FOLDER / file.name)


def config_of(folder: Path) -> dict[str, Any]:
    """Return the contents of a model's config.json."""
    try:
        return dict(json.loads((folder / CONFIG).read_bytes()))
    except (ValueError, TypeError) as error:
        raise RobustlensError(f"Cannot read {folder / CONFIG} ({error}). Restore it.") from error


def is_timm_config(config: dict[str, Any]) -> bool:
    """Return whether a model's config was written by timm, and not by transformers."""
    return "architecture" in config and "model_type" not in config


def is_encoder(config: dict[str, Any]) -> bool:
    """Return whether a model's config describes a model without a classification head."""
    if "architecture" in config:
        return config.get("num_classes") == 0
    return not any("ImageClassification" in name for name in config.get("architectures") or ())


def _repository(location: str | Path) -> tuple[str, str | None]:
    """Parse `hf://OWNER/NAME@REVISION` into the repository and the optional revision."""
    if not (match := re.fullmatch(r"(?i:hf):/+(\w[\w.-]*/\w[\w.-]*)(?:@(\S+?))?/?", str(location))):
        raise RobustlensError(f"Cannot read {location}. Write hf://OWNER/NAME, with any @REVISION.")
    return match[1], match[2]


def _first_missing(folder: Path) -> str:
    """Name the first file that the folder lacks, or "weights". Return "" if it is complete."""
    names = {file.name for file in files_of(folder)}
    if CONFIG not in names:
        return CONFIG
    if "architecture" not in config_of(folder) and not names & {*SETTINGS[1:]}:
        return PROCESSOR
    # A download that broke off leaves the index of the shards, and only some of them.
    for index in (name for name in names if name.endswith(".index.json")):
        shards = json.loads((folder / index).read_bytes())["weight_map"].values()
        if missing := sorted(set(shards) - names):
            return str(missing[0])
    is_unindexed = any("-of-" in name for name in names) and not any(
        ".index" in name for name in names
    )
    return "weights" if is_unindexed or not names - {*SETTINGS} else ""


def _fetched(repository: str, revision: str | None) -> Path:
    """Return a complete copy from Hugging Face's cache, or else download the model."""
    from huggingface_hub import snapshot_download

    def snapshot(weights: str, **options: Any) -> Path:
        files = [*SETTINGS, weights]
        return Path(
            snapshot_download(repository, revision=revision, allow_patterns=files, **options)
        )

    for weights in WEIGHT_FILES:
        with suppress(OSError):
            if not _first_missing(folder := snapshot(weights, local_files_only=True)):
                return folder
    for weights in WEIGHT_FILES:
        try:
            folder = snapshot(weights)
        except Exception as error:  # A download's errors come from several libraries.
            raise RobustlensError(
                f"Cannot fetch {SCHEME}{repository}: {str(error).strip().partition(chr(10))[0]} "
                "Check its name and your connection. For a private or gated model, set HF_TOKEN."
            ) from error
        if _first_missing(folder) != "weights":
            break
    return folder

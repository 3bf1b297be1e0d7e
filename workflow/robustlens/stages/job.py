"""What surrounds every stage: its device, the record of how its result was made, and its errors."""

import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from robustlens.cards import VISIBLE, own_card
from robustlens.errors import RobustlensError
from robustlens.freshness import lineage_now, record_path, sources_now
from robustlens.layouts import Layout
from robustlens.operations.resources import wants_gpu
from robustlens.progress import logger
from robustlens.provenance import recording
from robustlens.specs import Dataset, Download, ImportedModel, OwnModel, Result
from robustlens.storage import write_receipt

OUT_OF_MEMORY = (
    "it ran out of memory. Run fewer jobs at once (--profile workflow/profiles/local gives each "
    "its own GPU), or lower its batch_size."
)
# Faults of the host, by the words in which torch reports them.
REMEDIES = {
    "can't allocate memory": OUT_OF_MEMORY,
    "no kernel image": "this build of PyTorch does not support this GPU. For a V100 or an older "
    "card, install a build for CUDA 12.",
    "Failed to find C compiler": "compiling the network needs gcc. Load it, or set "
    "TORCHDYNAMO_DISABLE=1 to train without compiling.",
}


def stage_of(spec: Result) -> ModuleType:
    return import_module(f"robustlens.stages.{spec.rule}")


def run(
    spec: Result,
    data_dir: Path | None = None,
    device: str = "auto",
    cards: int = 0,
    config: Mapping[str, Any] | None = None,
) -> None:
    """With `cards`, this is one of that many jobs that share this host's GPUs.

    A figure or table records `config`, the settings that it was asked for with.
    """
    stage = stage_of(spec)
    extras = [data_dir] if isinstance(spec, Download | Dataset | ImportedModel | OwnModel) else []
    with ExitStack() as held:
        if device == "cpu":
            os.environ[VISIBLE] = ""
        elif wants_gpu(spec):
            if cards:
                held.enter_context(own_card(cards))
            if device == "cuda":
                _require_gpu()
        with recording(lineage_now(spec)):
            stage.run(spec, *extras)
            if isinstance(spec, Layout):
                facts = {"rests_on": sources_now(spec)} | ({"config": config} if config else {})
                write_receipt(record_path(spec.path), spec.to_json(), **facts)


def report(spec: Result, error: Exception) -> None:
    torch = sys.modules.get("torch")
    remedy = next((one for words, one in REMEDIES.items() if words in str(error)), None)
    if isinstance(error, MemoryError) or (torch and isinstance(error, torch.OutOfMemoryError)):
        remedy = OUT_OF_MEMORY
    if remedy:
        logger.error("robustlens: %s failed: %s", spec.path, remedy)
    elif isinstance(error, RobustlensError | OSError):
        logger.error("robustlens: %s failed: %s", spec.path, error)
    else:
        logger.error("robustlens: this is a bug. Please report it.", exc_info=error)


def _require_gpu() -> None:
    import torch

    if not torch.cuda.is_available():
        raise RobustlensError(
            "PyTorch finds no GPU here, and device=cuda (the default at scale=paper) needs one. "
            "Check the job's partition and that its driver supports PyTorch's CUDA, or add "
            "--config device=cpu to accept days on the CPU."
        )

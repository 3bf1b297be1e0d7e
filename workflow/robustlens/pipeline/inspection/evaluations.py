"""Collects every stored evaluation into one tidy table."""

import json
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from robustlens.errors import RobustlensError
from robustlens.pipeline.staleness.freshness import Freshness
from robustlens.reporting.statistics import wilson
from robustlens.specs import RESULTS, Attack, Evaluation, Model, Network, Objective
from robustlens.specs.arguments import from_text
from robustlens.specs.encoding import from_json
from robustlens.storage import open_hdf5, snapshot_group
from robustlens.training import with_current_code

MEASURED = (
    "split",
    "images",
    "epoch",
    "clean_accuracy",
    "accuracy",
    "low",
    "high",
    "current",
    "path",
)


def evaluations(folder: str | Path = ".") -> pd.DataFrame:
    """Return a table of the evaluations stored under `folder`, with a row for each epoch of each.

    `folder` is the folder that you run in, or its `results`. Each setting has a column, and the
    settings of the training attack have the columns `train_*`. `current` is False for a stale
    result, and for a model whose training code has been edited since.
    """
    root = Path(folder).expanduser().absolute()
    root = root.parent if root.name == RESULTS.name and not (root / RESULTS).exists() else root
    if not (paths := sorted(root.glob(f"{RESULTS}/evaluations/*.h5"))):
        raise RobustlensError(
            f"{root / RESULTS} has no evaluation. Give the folder that you run in."
        )
    with chdir(root):
        freshness = Freshness()
        rows = [row for path in paths for row in _rows(path.relative_to(root), freshness)]
    frame = pd.DataFrame(rows).dropna(axis=1, how="all")
    last = list(MEASURED[3:])
    return frame[[*frame.columns.drop(last), *last]]


def _rows(path: Path, freshness: Freshness) -> Iterator[dict[str, Any]]:
    """Yield one evaluation's row for each of its epochs."""
    with open_hdf5(path) as file:
        spec, labels = from_json(file.attrs["spec"]), file["labels"][:]
        settings = _network_columns(spec.model) | {
            "attack": spec.attack.name if spec.attack else "none"
        }
        for key, value in _flattened(spec.attack.settings).items() if spec.attack else ():
            # A plug-in's argument may have the name of any other column.
            is_taken = key in {*settings, *MEASURED, "loss", "seed"}
            settings[f"attack_{key}" if is_taken else key] = value
        facts = {"current": _is_current(spec, freshness), "path": path.as_posix()}
        for epoch in spec.epochs or (None,):
            predictions = file[snapshot_group(epoch)]
            clean = predictions["clean_prediction"]
            correct = int((predictions.get("adversarial_prediction", clean)[:] == labels).sum())
            low, high = wilson(correct, len(labels))
            yield (
                settings
                | facts
                | {
                    "split": spec.split,
                    "images": len(labels),
                    "epoch": epoch,
                    "clean_accuracy": 100 * float((clean[:] == labels).mean()),
                    "accuracy": 100 * correct / len(labels),
                    "low": low,
                    "high": high,
                }
            )


def _network_columns(network: Network) -> dict[str, Any]:
    """Return the columns that describe a network and, if it was trained here, its training."""
    columns = {"model": network.folder.name, "dataset": network.dataset.name, "arch": network.arch}
    origin = network.start if isinstance(network, Model) else network
    columns["factory"] = getattr(origin, "factory", None)  # type: ignore[assignment]
    if not isinstance(network, Model):
        return columns
    objective, recipe = network.objective, asdict(network.recipe)
    objective_fields: tuple[str, ...] = (
        "clean_weight",
        "divergence_weight",
        "clean_start",
        "weight_perturbation",
    )
    objective_fields += ("eps_warm_up",)
    attack_settings = _attack_columns(objective.attack)
    attack_settings["attack"] = "+".join(attack.name for attack in objective.attacks) or None
    return (
        columns
        | {"loss": objective.name, "seed": network.seed, "code": network.code or None}
        | {
            f"loss_{key}": value
            for key, value in _flattened(json.loads(objective.settings)).items()
        }
        | {f"train_{key}": value for key, value in attack_settings.items()}
        | {key: getattr(objective, key) for key in objective_fields}
        | {
            key: value
            for key, value in recipe.items()
            if key not in ("branch_epochs", "snapshots", "watched", "most_held_out", "gpus")
        }
        | {"attack_mode": objective.attack and _attack_mode(objective)}
        | {"extra": network.extra and network.extra.name}
        | {"frozen_after": network.freeze and network.freeze.epoch}
    )


def _attack_mode(objective: Objective) -> str:
    """Name the mode that the network is in while its training attack runs."""
    return (
        "eval" if objective.evaluation_mode else "batch" if objective.keeps_statistics else "train"
    )


def _attack_columns(attack: Attack | None) -> dict[str, Any]:
    return _flattened(attack.settings) if attack else {}


def _flattened(settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` with a plug-in's `arguments` unpacked, so that each gets a column."""
    return from_text(settings.pop("arguments", "{}")) | settings


def _is_current(spec: Evaluation, freshness: Freshness) -> bool:
    try:
        is_superseded = (
            isinstance(spec.model, Model) and with_current_code(spec.model) != spec.model
        )
        return not (is_superseded or freshness.why_stale(spec))
    except RobustlensError:  # A plug-in that the evaluation used is gone.
        return False

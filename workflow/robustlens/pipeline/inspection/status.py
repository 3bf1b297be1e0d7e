"""The trainings that are running, or that stopped before they finished."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from robustlens.errors import RobustlensError
from robustlens.specs import RESULTS, Model, Result
from robustlens.storage import RESUME_STATE, WEIGHTS, read_metadata
from robustlens.training.run.activity import running_job


@dataclass(frozen=True)
class TrainingStatus:
    """Accuracies are in percent, on the validation images after the last finished epoch."""

    folder: Path
    host: str | None  # None if no job is running
    finished_epochs: int
    epochs: int | None
    clean_accuracy: float | None
    adversarial_accuracy: float | None
    seconds_left: float | None


def unfinished_trainings() -> Iterator[TrainingStatus]:
    for folder in sorted(RESULTS.glob("models/*/*/*/")):
        job, (history, epochs) = running_job(folder), _saved_progress(folder)
        if (job or history) and not (folder / WEIGHTS).exists():
            last = history[-1] if history else {}
            yield TrainingStatus(
                folder,
                job.host if job else None,
                len(history),
                job.epochs if job else epochs,
                last.get("clean_val_accuracy"),
                last.get("adversarial_val_accuracy"),
                job.seconds_left if job else None,
            )


def finished_epochs(folder: Path) -> int:
    """Those that an unfinished training will not repeat."""
    return len(_saved_progress(folder)[0])


def share_left(result: Result) -> float:
    """Of a job's time and disk."""
    if not isinstance(result, Model):
        return 1
    first, last = result.freeze.epoch if result.freeze else 0, result.recipe.epochs
    return (last - max(finished_epochs(result.folder), first)) / max(last - first, 1)


def _saved_progress(folder: Path) -> tuple[list[dict[str, float]], int | None]:
    try:
        metadata = read_metadata(folder / RESUME_STATE)
    except RobustlensError:  # there is none, or the job that reads it will name the damage
        return [], None
    return json.loads(metadata["history"]), json.loads(metadata["spec"])["recipe"]["epochs"]

"""Finds the trainings that are running, or that stopped before they finished."""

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
    """A `TrainingStatus` says how far an unfinished training has got.

    Accuracies are in percent, on the validation images after the last finished epoch.
    """

    folder: Path
    host: str | None  # None if no job is running
    finished_epochs: int
    epochs: int | None
    clean_accuracy: float | None
    adversarial_accuracy: float | None
    seconds_left: float | None


def unfinished_trainings() -> Iterator[TrainingStatus]:
    """Yield the status of each training that is running, or that stopped and can resume."""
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
    """Return the number of epochs that an unfinished training has saved, and will not repeat."""
    return len(_saved_progress(folder)[0])


def fraction_left(result: Result) -> float:
    """Return the fraction of a job's time and disk that is still to be spent.

    It is below 1 only for a training that resumes.
    """
    if not isinstance(result, Model):
        return 1
    first, last = result.freeze.epoch if result.freeze else 0, result.recipe.epochs
    return (last - max(finished_epochs(result.folder), first)) / max(last - first, 1)


def _saved_progress(folder: Path) -> tuple[list[dict[str, float]], int | None]:
    """Return the metrics of each saved epoch, and the number of epochs that are planned."""
    try:
        metadata = read_metadata(folder / RESUME_STATE)
    except RobustlensError:  # The file is missing, or damaged, which its own job will report.
        return [], None
    return json.loads(metadata["history"]), json.loads(metadata["spec"])["recipe"]["epochs"]

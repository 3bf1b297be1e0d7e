"""The names of the files in a model's folder."""

from pathlib import Path

# The files in a model's folder.
WEIGHTS = "weights.safetensors"
METRICS_TABLE = "metrics.csv"
RESUME_STATE = "resume.safetensors"
LOSS_STATE = "loss.safetensors"
RECEIPT = "receipt.json"


def snapshot_path(folder: Path, epoch: int | None) -> Path:
    """The weights after `epoch` (0 is the untrained network), or the final ones."""
    return folder / WEIGHTS if epoch is None else folder / "epochs" / f"{epoch:03d}.safetensors"


def snapshot_group(epoch: int | None) -> str:
    """Where an evaluation keeps its results for that snapshot."""
    return "final" if epoch is None else f"epochs/{epoch}"


def branch_path(folder: Path, epoch: int) -> Path:
    return folder / "branches" / f"{epoch:03d}.safetensors"

"""Names the files in a model's folder."""

from pathlib import Path

WEIGHTS = "weights.safetensors"
METRICS_TABLE = "metrics.csv"
RESUME_STATE = "resume.safetensors"
LOSS_STATE = "loss.safetensors"
RECEIPT = "receipt.json"


def snapshot_path(folder: Path, epoch: int | None) -> Path:
    """Return the path of the weights after `epoch`, or of the final weights if `epoch` is None.

    Epoch 0 is the untrained network.
    """
    return folder / WEIGHTS if epoch is None else folder / "epochs" / f"{epoch:03d}.safetensors"


def snapshot_group(epoch: int | None) -> str:
    """Return the HDF5 group in which an evaluation keeps its results for the epoch's snapshot."""
    return "final" if epoch is None else f"epochs/{epoch}"


def branch_path(folder: Path, epoch: int) -> Path:
    """Return the path of the training state after `epoch`, from which a frozen run can start."""
    return folder / "branches" / f"{epoch:03d}.safetensors"

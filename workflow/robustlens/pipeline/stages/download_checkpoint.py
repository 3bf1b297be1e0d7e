"""Makes sure that a RobustBench checkpoint is on disk."""

from pathlib import Path

from robustlens.models.loading import robustbench
from robustlens.specs import RESULTS, Checkpoint
from robustlens.storage import write_receipt


def run(spec: Checkpoint, data_dir: Path | None) -> None:
    """Find or download the checkpoint, and write a receipt, which is the job's only output."""
    obtain(spec, data_dir)
    write_receipt(spec.path, spec.to_json())


def obtain(spec: Checkpoint, data_dir: Path | None) -> Path:
    """Return the checkpoint's path, after downloading it if there is no copy yet."""
    folders = [data_dir, data_dir / "models"] if data_dir else []
    return robustbench.obtain(spec.key, spec.threat, spec.drive_id, folders, RESULTS / "downloads")

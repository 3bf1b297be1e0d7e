"""A model's table of losses and accuracies, with a row for each epoch."""

import json
from pathlib import Path

from robustlens.errors import RobustlensError
from robustlens.storage import METRICS_TABLE, WEIGHTS, read_metadata


def whole_metrics(folder: Path) -> Path:
    """The table's path. A CSV that is cut short would still be read, with a wrong last number."""
    path, spec = folder / METRICS_TABLE, json.loads(read_metadata(folder / WEIGHTS)["spec"])
    text = path.read_bytes() if path.exists() else b""
    rows = text.strip().splitlines()
    is_even = len({row.count(b",") for row in rows}) == 1 and b"\0" not in text
    if not (is_even and text.endswith(b"\n") and len(rows) == 1 + spec["recipe"]["epochs"]):
        raise RobustlensError(
            f"{path} is missing or cut short. Restore it, or move its folder away to train anew."
        )
    return path

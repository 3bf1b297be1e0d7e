"""Writes and checks a model's table of losses and accuracies, which has a row for each epoch."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from robustlens.errors import RobustlensError
from robustlens.storage import METRICS_TABLE, RECEIPT, read_record, write_text


def write_metrics(folder: Path, rows: Sequence[Mapping[str, float]]) -> None:
    """Write the table to the model's folder, with the column `seconds` last.

    A term that a loss logs only in some epochs is NaN in the other epochs.
    """
    columns = sorted(dict.fromkeys(name for row in rows for name in row), key="seconds".__eq__)
    lines = (",".join(f"{row.get(name, math.nan):.6g}" for name in columns) for row in rows)
    write_text(folder / METRICS_TABLE, "\n".join([",".join(columns), *lines, ""]))


def checked_metrics_path(folder: Path) -> Path:
    """Return the path of the model's table, after checking that the table is complete.

    A CSV that is cut short would otherwise still be read, with a wrong last number.
    """
    path, receipt = folder / METRICS_TABLE, read_record(folder / RECEIPT)
    text = path.read_bytes() if path.exists() else b""
    rows = text.strip().splitlines()
    is_well_formed = len({row.count(b",") for row in rows}) == 1 and b"\0" not in text
    has_every_epoch = not receipt or len(rows) == 1 + receipt["spec"]["recipe"]["epochs"]
    if not (is_well_formed and has_every_epoch and text.endswith(b"\n")):
        raise RobustlensError(
            f"{path} is missing or cut short. Restore it, or move its folder away to train anew."
        )
    return path

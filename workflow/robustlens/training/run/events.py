"""Writes the values of metrics.csv as TensorBoard events, if TensorBoard is installed."""

import math
import time
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from robustlens.storage import reporting_a_full_disk

PATTERN = "events.out.tfevents.{}.robustlens"


class Events:
    """Writes a training's TensorBoard event file.

    Each job starts a new file with all epochs so far, so that no epoch is missing or repeated.
    """

    def __init__(self, folder: Path) -> None:
        self._path, self._written = folder / PATTERN.format(int(time.time())), 0
        self._has_tensorboard = find_spec("tensorboard") is not None

    def update(self, history: Sequence[Mapping[str, float]]) -> None:
        """Append the epochs of `history` that are not yet in the file."""
        if not self._has_tensorboard:
            return
        # torch's SummaryWriter would import TensorFlow, if that is installed, and take seconds.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        events = []
        if not self._written:
            for earlier in self._path.parent.glob(PATTERN.format("*")):
                earlier.unlink()
            events.append(Event(wall_time=time.time(), file_version="brain.Event:2"))
        for row in history[self._written :]:
            events.append(event := Event(wall_time=time.time(), step=int(row["epoch"])))
            for name, value in row.items():
                if name != "epoch" and not math.isnan(value):
                    event.summary.value.add(tag=name, simple_value=value)
        with reporting_a_full_disk(self._path), self._path.open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
        self._written = len(history)

"""Reports progress in occasional log lines, which stay readable when jobs share a terminal."""

import logging
import time
from datetime import timedelta
from typing import Any

INTERVAL = 30  # seconds

logger = logging.getLogger("robustlens")


class Progress:
    """Counts finished work, and logs the share that is done and the time left.

    `done` is the work that was finished before this run. A library call may pass a progress `bar`,
    which is then advanced too.
    """

    def __init__(self, title: str, total: int, done: int = 0, bar: Any = None) -> None:
        self._bar = bar
        if bar is not None:
            bar.reset(total - done)
        self._title, self._total, self._first = title, total, done
        self._done = done
        self._started = self._reported = time.monotonic()

    def advance(self, count: int = 1) -> None:
        """Count `count` more items as done, and report at most once every `INTERVAL` seconds."""
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        if time.monotonic() - self._reported >= INTERVAL:
            self.report()

    @property
    def seconds_left(self) -> float | None:
        """Estimate the time left from this run's pace, or return None before any progress."""
        if self._done == self._first:
            return None
        pace = (time.monotonic() - self._started) / (self._done - self._first)
        return pace * (self._total - self._done)

    def report(self, detail: str = "") -> None:
        """Log the progress at once, with `detail` before the percentage."""
        self._reported, done = time.monotonic(), self._done
        left = timedelta(seconds=round(self.seconds_left or 0))
        logger.info("%s: %s%d%% done, %s left", self._title, detail, 100 * done / self._total, left)

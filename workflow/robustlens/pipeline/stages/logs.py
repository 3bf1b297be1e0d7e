"""Sends a job's messages to the terminal and to its log file."""

import logging
from pathlib import Path

from robustlens.runtime.progress import logger
from robustlens.specs.credentials import scrubbed


class _WithoutCredentials(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return scrubbed(super().format(record))


def start_logging(log: Path | None) -> None:
    """Send messages and warnings to the terminal and to any `log`, with credentials removed."""
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if log:
        handlers.append(logging.FileHandler(log, encoding="utf-8"))
    for handler in handlers:
        handler.setFormatter(_WithoutCredentials())
    logging.basicConfig(handlers=handlers)
    logging.captureWarnings(True)
    # On a full disk the log fails silently, and the job reports it when it writes its result.
    logging.raiseExceptions = False
    logger.setLevel(logging.INFO)


def log_file() -> Path | None:
    """Return the file that this process logs to, if there is one."""
    handlers = logging.getLogger().handlers
    files = (
        handler.baseFilename for handler in handlers if isinstance(handler, logging.FileHandler)
    )
    return next(map(Path, files), None)

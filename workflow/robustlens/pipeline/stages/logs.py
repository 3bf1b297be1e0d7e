"""A job's messages, which go to the terminal and to its log file."""

import logging
from pathlib import Path

from robustlens.runtime.progress import logger
from robustlens.specs.credentials import scrubbed


class _WithoutCredentials(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return scrubbed(super().format(record))


def start_logging(log: Path | None) -> None:
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if log:
        handlers.append(logging.FileHandler(log, encoding="utf-8"))
    for handler in handlers:
        handler.setFormatter(_WithoutCredentials())
    logging.basicConfig(handlers=handlers)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # a full disk is reported once, by the write that needs it
    logger.setLevel(logging.INFO)


def log_file() -> Path | None:
    handlers = logging.getLogger().handlers
    files = (one.baseFilename for one in handlers if isinstance(one, logging.FileHandler))
    return next(map(Path, files), None)

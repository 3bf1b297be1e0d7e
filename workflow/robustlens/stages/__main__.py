import argparse
import logging
import sys
from importlib import import_module
from pathlib import Path

import robustlens.layouts  # noqa: F401  (defines the last of the spec types that JSON can name)
from robustlens.encoding import from_json
from robustlens.errors import RobustlensError
from robustlens.progress import logger

READS_DATA_DIR = ("download_dataset", "prepare_dataset", "import_model")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m robustlens.stages")
    parser.add_argument("rule")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--log", type=Path, help="gets a copy of all that is printed")
    arguments = parser.parse_args()
    _start_logging(arguments.log)
    stage = import_module(f"robustlens.stages.{arguments.rule}")
    extras = [arguments.data_dir] if arguments.rule in READS_DATA_DIR else []
    try:
        stage.run(from_json(sys.stdin.read()), *extras)
    except (RobustlensError, OSError) as error:
        logger.error("robustlens: %s", error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception:
        logger.exception("robustlens: this is a bug. Please report it.")
        sys.exit(1)


def _start_logging(log: Path | None) -> None:
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if log:
        handlers.append(logging.FileHandler(log, encoding="utf-8"))
    logging.basicConfig(format="%(message)s", handlers=handlers)
    logging.captureWarnings(True)
    logger.setLevel(logging.INFO)


main()

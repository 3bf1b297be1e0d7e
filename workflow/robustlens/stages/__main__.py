import argparse
import gc
import json
import logging
import os
import sys
from pathlib import Path

from robustlens.encoding import from_json
from robustlens.progress import logger
from robustlens.specs import Result
from robustlens.stages import job


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m robustlens.stages")
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--cards", type=int, default=0, help="how many GPU jobs share this host")
    parser.add_argument("--config", type=json.loads, help="recorded with a figure or table")
    parser.add_argument("--log", type=Path, help="gets a copy of all that is printed")
    arguments = parser.parse_args()
    _start_logging(arguments.log)
    spec = from_json(sys.stdin.read())
    try:
        _load_stage(spec)
        job.run(spec, arguments.data_dir, arguments.device, arguments.cards, arguments.config)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        job.report(spec, error)
        os._exit(1)  # after a failed write, HDF5's own clean-up prints errors or crashes


def _load_stage(spec: Result) -> None:
    """Searching torch's modules for garbage, as they load and at exit, costs each job a second."""
    gc.disable()
    job.stage_of(spec)
    gc.freeze()
    gc.enable()


def _start_logging(log: Path | None) -> None:
    handlers: list[logging.Handler] = [logging.StreamHandler()]
    if log:
        handlers.append(logging.FileHandler(log, encoding="utf-8"))
    logging.basicConfig(format="%(message)s", handlers=handlers)
    logging.captureWarnings(True)
    logging.raiseExceptions = False  # a full disk is reported once, by the write that needs it
    logger.setLevel(logging.INFO)


main()

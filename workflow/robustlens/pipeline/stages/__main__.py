"""Runs one job from the command line. Every Snakemake rule that makes a result calls this."""

import gc
import json
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from robustlens.pipeline.stages import job
from robustlens.pipeline.stages.logs import start_logging
from robustlens.specs import Result
from robustlens.specs.encoding import from_json


class Device(StrEnum):
    """Lists the values of --device."""

    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"


def main(
    data_dir: Path | None = None,
    device: Device = Device.AUTO,
    gpu_jobs: Annotated[int, typer.Option(help="How many GPU jobs share this host.")] = 0,
    config: Annotated[str, typer.Option(help="JSON, recorded with a figure or table.")] = "{}",
    log: Annotated[Path | None, typer.Option(help="A file for a copy of all output.")] = None,
) -> None:
    """Make the result whose spec is piped in as JSON."""
    start_logging(log)
    spec = from_json(sys.stdin.read())
    try:
        _load_stage(spec)
        job.run(spec, data_dir, device.value, gpu_jobs, json.loads(config))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        job.report(spec, error)
        os._exit(1)  # after a failed write, HDF5's own clean-up prints errors or crashes


def _load_stage(spec: Result) -> None:
    """Import the spec's stage, and keep the garbage collector away from what it loads.

    Searching torch's modules for garbage, as they load and at exit, would cost each job a second.
    """
    gc.disable()
    job.stage_of(spec)
    gc.freeze()
    gc.enable()


typer.run(main)

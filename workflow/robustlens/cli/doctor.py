"""Defines `robustlens doctor`, which checks a device's results against the CPU's."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import typer

from robustlens.cli.options import Config, ConfigFiles
from robustlens.errors import RobustlensError
from robustlens.gpu_choice import VISIBLE
from robustlens.specs import DOCTORS_REPORT


def doctor(
    options: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    profile: Annotated[
        str | None, typer.Option(help="Run the check as one job of this profile, such as slurm.")
    ] = None,
    config: Config = None,
    configfile: ConfigFiles = None,
    report: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Check that the device computes the same results as the CPU, and exit with 0 if so.

    With a profile, Snakemake's other options may follow.

    \b
    robustlens doctor
    robustlens doctor --profile slurm --config 'cluster={gpu_partition: gpu}'
    """
    from robustlens.pipeline.launch import Overrides, profile_path
    from robustlens.settings.loading import load_settings
    from robustlens.storage import read_record, write_text

    overrides = Overrides(configfile or (), config or ())
    device = load_settings(*overrides.layers).device
    if profile:
        DOCTORS_REPORT.unlink(missing_ok=True)
        words = "--profile", profile_path(profile), "--retries=0", "--forceall", *(options or ())
        subprocess.run(overrides.command(str(DOCTORS_REPORT), *words), check=False)
        if not (findings := read_record(DOCTORS_REPORT)):
            raise RobustlensError(
                "The job did not finish. Check the partition and account under `cluster`, and that "
                "the nodes share this folder and this environment."
            )
    elif options:
        raise RobustlensError(
            f"doctor has no option {options[0]}. It takes Snakemake's options only with --profile."
        )
    else:
        if device == "cpu":
            os.environ[VISIBLE] = ""
        from robustlens.pipeline.inspection.doctor import examine

        findings = vars(examine(wants_gpu=device == "cuda"))
    if report:  # This is the job that the profile started. It succeeds whatever it has found.
        write_text(report, json.dumps(findings))
        return
    typer.echo("\n".join(findings["lines"]))
    typer.echo("The device is sound." if findings["is_sound"] else "The device is not fit for use.")
    sys.exit(0 if findings["is_sound"] else 1)

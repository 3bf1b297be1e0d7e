"""Defines the commands that set up and run the workflow in any folder."""

import os
import shlex
import shutil
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from robustlens.cli.columns import print_columns
from robustlens.cli.options import Config, ConfigFiles, Targets
from robustlens.errors import RobustlensError

# Snakemake options whose value is a path, which must not be mistaken for a target's name.
PATH_OPTIONS = ("--directory", "-d", "--report")


def init(folder: Annotated[Path, typer.Argument(help="Made if need be.")] = Path()) -> None:
    """Write a commented config to start from, and the schema by which editors check it.

    \b
    robustlens init my-study
    """
    from robustlens.settings.loading import USER_CONFIG, snakefile
    from robustlens.settings.schema import FILE_NAME, schema_text
    from robustlens.storage import write_text

    config = folder / USER_CONFIG
    if config.exists():
        raise RobustlensError(f"{config} exists. Edit it, or choose another folder.")
    write_text(config.with_name(FILE_NAME), schema_text())
    shutil.copyfile(snakefile().parent / USER_CONFIG, config)
    going_there = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    typer.echo(f"Edit {config}. Then, for example: {going_there}robustlens run fig2")


def schema() -> None:
    """Print the config's JSON schema, as `init` writes it. Renew your copy after an upgrade:

    \b
    robustlens schema > config/config.schema.json
    """
    from robustlens.settings.schema import schema_text

    typer.echo(schema_text(), nl=False)


def run(
    targets: Targets,
    config: Config = None,
    configfile: ConfigFiles = None,
    cores: Annotated[str | None, typer.Option("--cores", "-c", help="By default, all.")] = None,
    jobs: Annotated[str | None, typer.Option("--jobs", "-j", help="The most cluster jobs.")] = None,
    profile: Annotated[str | None, typer.Option(help="slurm, local, or a folder.")] = None,
) -> None:
    """Build targets in this folder, using its config/config.yaml if it has one.

    Snakemake's other options may follow the targets.

    \b
    robustlens run fig31 table2 --cores 2 --config scale=small
    robustlens run all --profile slurm --config scale=paper
    """
    from robustlens.experiments.catalogue import Catalogue
    from robustlens.pipeline.launch import Overrides, profile_path
    from robustlens.settings.loading import load_settings

    overrides = Overrides(configfile or (), config or ())
    catalogue = Catalogue(load_settings(*overrides.layers))
    # Typer leaves Snakemake's other options, and their values, among the targets.
    words = [
        word if word.startswith("-") or before in PATH_OPTIONS else catalogue.target_path(word)
        for before, word in pairwise(["", *targets])
    ]
    options = {"cores": cores, "jobs": jobs, "profile": profile and profile_path(profile)}
    flags = [f"--{name}={value}" for name, value in options.items() if value]
    # Rebuild whatever a killed run left incomplete, unless the user says otherwise.
    rerun_flag = [] if "--ignore-incomplete" in words or "--ii" in words else ["--rerun-incomplete"]
    command = overrides.command(*words, *flags or ["--cores=all"], *rerun_flag)
    os.execv(command[0], command)


def list_targets(config: Config = None, configfile: ConfigFiles = None) -> None:
    """Print every target, with a line on what it shows.

    Build one with: robustlens run fig31
    """
    from robustlens.experiments.catalogue import Catalogue
    from robustlens.pipeline.launch import Overrides
    from robustlens.settings.loading import load_settings

    catalogue = Catalogue(load_settings(*Overrides(configfile or (), config or ()).layers))
    rows = [[entry.target, entry.title] for entry in catalogue.targets.values()]
    print_columns([*rows, [catalogue.target_path("report"), "The verdicts, and all of the above"]])

"""Commands that start and run the workflow in any folder."""

import os
import re
import shlex
import shutil
import sys
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

from robustlens.cli.columns import print_columns
from robustlens.errors import RobustlensError

Target = Annotated[str, typer.Argument(help="A path, or a name such as fig31 or all.")]
PARALLELISM = re.compile(r"--cores|--jobs|--profile|-[cj]")


def init(folder: Annotated[Path, typer.Argument(help="Made if need be.")] = Path()) -> None:
    """Write a commented config to start from.

    \b
    robustlens init my-study
    """
    from robustlens.configuration import USER_CONFIG, snakefile

    config = folder / USER_CONFIG
    if config.exists():
        raise RobustlensError(f"{config} exists. Edit it, or choose another folder.")
    config.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(snakefile().parent / USER_CONFIG, config)
    typer.echo(f"Edit {config}. Then: cd {shlex.quote(str(folder))} && robustlens run fig2")


def run(context: typer.Context, target: Target) -> None:
    """Build targets in this folder, by its config/config.yaml if it has one.

    Snakemake's options may follow. The profiles slurm and local are known by name, and without a
    profile or --cores all cores are used.

    \b
    robustlens run fig31 table2 --cores 2 --config scale=small
    robustlens run all --profile slurm --config scale=paper
    """
    from robustlens.configuration import load_settings, read_command_line, snakefile
    from robustlens.experiments.catalogue import Catalogue

    words = [target, *context.args]
    _, _, layers = read_command_line(words, strict=False)
    catalogue = Catalogue(load_settings(*layers))
    words = [part for word in words for part in re.split(r"(?<=^--profile)=", word)]
    for place, (before, word) in enumerate(pairwise(["", *words])):
        bundled = snakefile().parent / "workflow" / "profiles" / Path(word).name
        if before == "--profile" and bundled.is_dir() and not Path(word).exists():
            words[place] = str(bundled)
        elif before not in ("--profile", "--directory", "-d"):
            words[place] = catalogue.target_path(word)
    if not any(map(PARALLELISM.match, words)):
        words += ["--cores", "all"]
    command = [sys.executable, "-P", "-m", "snakemake", "--snakefile", str(snakefile()), *words]
    os.execv(sys.executable, command)


def list_targets(context: typer.Context) -> None:
    """Print every target, with a line on what it shows.

    Build one with: robustlens run fig31
    """
    from robustlens.configuration import load_settings, read_command_line
    from robustlens.experiments.catalogue import Catalogue

    catalogue = Catalogue(load_settings(*read_command_line(context.args)[2]))
    rows = [[entry.target, entry.title] for entry in catalogue.targets.values()]
    print_columns([*rows, [catalogue.target_path("report"), "The verdicts, and all of the above"]])

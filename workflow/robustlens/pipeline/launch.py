"""Snakemake from the outside: the config that it would read, and the command that starts it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from snakemake.cli import parse_config
from snakemake.common.configfile import load_configfile
from snakemake.exceptions import WorkflowError

from robustlens.errors import RobustlensError
from robustlens.settings.loading import Layer, snakefile, user_config


@dataclass(frozen=True)
class Overrides:
    """The values of Snakemake's options --configfile and --config."""

    files: Sequence[Path] = ()
    pairs: Sequence[str] = ()

    @cached_property
    def layers(self) -> list[Layer]:
        """The folder's own config, and then these, each as Snakemake reads it."""
        files = [_read_config(path) for path in (user_config(), *self.files)]
        try:
            return [*files, parse_config(self.pairs)]
        except ValueError as error:
            raise RobustlensError(str(error)) from None

    def command(self, *arguments: str) -> list[str]:
        """With -P, no file in the working directory is imported in place of a package."""
        words = [
            sys.executable,
            "-P",
            "-m",
            "snakemake",
            "--snakefile",
            str(snakefile()),
            *arguments,
        ]
        for option, values in (("--configfile", self.files), ("--config", self.pairs)):
            words += [option, *map(str, values)] if values else []
        return words


def profile_path(name: str) -> str:
    """A shipped profile is known by its name, unless a folder here has that name."""
    shipped = snakefile().parent / "workflow" / "profiles" / Path(name).name
    return str(shipped) if shipped.is_dir() and not Path(name).exists() else name


def _read_config(path: Path) -> Layer:
    try:
        return dict(load_configfile(path))
    except UnicodeDecodeError:
        raise RobustlensError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (WorkflowError, ValueError) as error:
        raise RobustlensError(f"Cannot read {path}: {error}") from None

"""Builds the command that starts Snakemake, and reads the config that Snakemake would read."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from robustlens.settings.loading import Layer, read_layers, snakefile
from robustlens.specs.reading import read_file


@dataclass(frozen=True)
class Overrides:
    """Holds the values of Snakemake's options --configfile and --config."""

    files: Sequence[Path] = ()
    pairs: Sequence[str] = ()

    @cached_property
    def layers(self) -> list[Layer]:
        """Return the project's config file and then the overrides, as layers to be merged."""
        return read_layers(self.files, self.pairs)

    def command(self, *arguments: str) -> list[str]:
        """Return the command line that runs Snakemake with `arguments` and these overrides.

        Python's -P keeps a file in the working directory from being imported in place of a package.
        """
        command_line = [
            sys.executable,
            "-P",
            "-m",
            "snakemake",
            "--snakefile",
            str(snakefile()),
            *arguments,
        ]
        # Snakemake refuses an empty config file.
        files = [path for path in self.files if read_file(path)]
        for option, values in (("--configfile", files), ("--config", self.pairs)):
            command_line += [option, *map(str, values)] if values else []
        return command_line


def profile_path(name: str) -> str:
    """Return the folder of the shipped profile called `name`, or else `name` unchanged.

    A folder of that name in the working directory takes precedence over the shipped profile.
    """
    shipped = snakefile().parent / "workflow" / "profiles" / Path(name).name
    return str(shipped) if shipped.is_dir() and not Path(name).exists() else name

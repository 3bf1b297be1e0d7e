"""Snakemake from the outside: the config that it would read, and the command that starts it."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from robustlens.settings.loading import Layer, read_layers, snakefile
from robustlens.specs.reading import read_file


@dataclass(frozen=True)
class Overrides:
    """The values of Snakemake's options --configfile and --config."""

    files: Sequence[Path] = ()
    pairs: Sequence[str] = ()

    @cached_property
    def layers(self) -> list[Layer]:
        return read_layers(self.files, self.pairs)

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
        files = [path for path in self.files if read_file(path)]  # Snakemake refuses an empty one.
        for option, values in (("--configfile", files), ("--config", self.pairs)):
            words += [option, *map(str, values)] if values else []
        return words


def profile_path(name: str) -> str:
    """A shipped profile is known by its name, unless a folder here has that name."""
    shipped = snakefile().parent / "workflow" / "profiles" / Path(name).name
    return str(shipped) if shipped.is_dir() and not Path(name).exists() else name

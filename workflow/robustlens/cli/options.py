"""Defines the arguments that the workflow's commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

Targets = Annotated[list[str], typer.Argument(help="Paths, or names such as fig31 or all.")]
Config = Annotated[
    list[str] | None,
    typer.Option(
        "--config", "-C", metavar="KEY=VALUE...", help="Settings, as Snakemake takes them."
    ),
]
ConfigFiles = Annotated[
    list[Path] | None,
    typer.Option("--configfile", "--configfiles", metavar="FILE...", help="Laid over the config."),
]


class WithSnakemakesLists(TyperCommand):
    """Lets --config and --configfile take every word up to the next option, as Snakemake does."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        list_options = {
            name
            for parameter in self.params
            if parameter.name in ("config", "configfile")
            for name in parameter.opts
        }
        words: list[str] = []
        option = ""
        for word in args:
            if word.startswith("-"):
                option = word if word in list_options else ""
            elif option and words[-1] != option:
                words.append(option)
            words.append(word)
        return super().parse_args(ctx, words)

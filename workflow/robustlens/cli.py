"""The `robustlens` command."""

import typer

from robustlens.experiments.catalogue import ENTRIES

app = typer.Typer(no_args_is_help=True, add_completion=False)


@app.callback()
def main() -> None:
    """What adversarial training does inside a neural network."""


@app.command("list")
def list_targets() -> None:
    """Print every target, with a line on what it shows.

    Build one with: snakemake results/figures/fig31.pdf --cores 2
    """
    width = max(len(entry.target) for entry in ENTRIES.values())
    for entry in ENTRIES.values():
        typer.echo(f"{entry.target:{width}}  {entry.title}")

"""Prints tables in the terminal."""

from collections.abc import Iterable, Sequence

import typer


def print_columns(rows: Iterable[Sequence[str]]) -> None:
    """Print rows of text as left-aligned columns."""
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())

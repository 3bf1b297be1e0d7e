"""A table of models by attacks: tidy for a program, and wide for a reader."""

import pandas as pd

from robustlens.experiments.layouts import Scores
from robustlens.reporting.statistics import Estimate, estimate
from robustlens.reporting.tables import booktabs
from robustlens.reporting.text import to_latex, to_markdown


def tabulate_scores(table: Scores) -> tuple[pd.DataFrame, str, str]:
    """The numbers, LaTeX and Markdown."""
    found = [list(map(estimate, row.cells)) for row in table.rows]
    numbers = pd.DataFrame(
        {"model": row.model}
        | dict(zip(table.keys, row.values, strict=True))
        | {"attack": attack, "mean": cell.value, "sd": cell.sd, "runs": cell.runs}
        for row, cells in zip(table.rows, found, strict=True)
        for attack, cell in zip(table.attacks, cells, strict=True)
    )
    headings, left = [*table.headings, "Runs"], 1 + len(table.keys)
    rows = [
        [*row.printed, *(_written(cell, table.decimals) for cell in cells), str(cells[0].runs)]
        for row, cells in zip(table.rows, found, strict=True)
    ]
    caption = table.title
    if table.footer:
        spread = ": mean ± standard deviation over runs" * bool((numbers["runs"] > 1).any())
        facts = f"{table.provenance} Test images: {found[0][0].images:,}."
        caption = f"{caption.rstrip('.')}. Accuracy in percent{spread}. {facts}"
    alignment = "l" * left + "r" * (len(headings) - left)
    latex = booktabs(caption, alignment, headings, (map(to_latex, row) for row in rows))
    return numbers, latex, to_markdown(headings, rows, left)


def _written(cell: Estimate, decimals: int) -> str:
    return f"{cell.value:.{decimals}f}" + (f" ± {cell.sd:.{decimals}f}" if cell.runs > 1 else "")

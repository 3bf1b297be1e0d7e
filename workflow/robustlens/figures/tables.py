"""Tables of accuracies, as numbers and as LaTeX for the booktabs package."""

from collections.abc import Sequence

import pandas as pd

from robustlens.experiments.labels import NAMES
from robustlens.figures.text import to_latex
from robustlens.figures.tidy import accuracy
from robustlens.layouts import Accuracy, Table


def tabulate(table: Table) -> tuple[pd.DataFrame, str]:
    measured = {
        cell: accuracy(cell) for row in table.rows for cell in row if isinstance(cell, Accuracy)
    }
    rows = [
        [measured[cell][0] if isinstance(cell, Accuracy) else cell for cell in row]
        for row in table.rows
    ]
    images = ", ".join(dict.fromkeys(counted for _, counted in measured.values()))
    caption = f"{table.title}, in percent. {table.provenance} Images: {images}."
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{to_latex(caption)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}",
        r"\toprule",
        _line(table.headings),
        r"\midrule",
        *map(_line, rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return pd.DataFrame(rows, columns=list(table.columns)), "\n".join(lines) + "\n"


def _line(cells: Sequence[str | float | None]) -> str:
    def written(cell: str | float | None) -> str:
        if isinstance(cell, str):
            return to_latex(NAMES.get(cell, cell))
        return "--" if cell is None else f"{cell:.2f}"

    return " & ".join(map(written, cells)) + r" \\"

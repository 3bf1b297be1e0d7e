"""Writes a table of models by attacks, in tidy form for programs and in wide form for readers."""

from collections.abc import Sequence

import pandas as pd

from robustlens.experiments.layouts import Scores
from robustlens.reporting.statistics import Estimate, estimate
from robustlens.reporting.tables import booktabs
from robustlens.reporting.text import Bold, to_latex, to_markdown


def tabulate_scores(table: Scores) -> tuple[pd.DataFrame, str, str]:
    """Return the table as a tidy frame, as LaTeX and as Markdown."""
    estimates = [list(map(estimate, row.cells)) for row in table.rows]
    columns = [(data, attack) for data in table.datasets or [None] for attack in table.attacks]
    numbers = pd.DataFrame(
        ({"dataset": data[0]} if data else {})
        | {"model": row.model}
        | dict(zip(table.keys, row.values, strict=True))
        | {"attack": attack, "mean": cell.value, "sd": cell.sd, "runs": cell.runs}
        for row, cells in zip(table.rows, estimates, strict=True)
        for (data, attack), cell in zip(columns, cells, strict=True)
    )
    printed = zip(
        *(_formatted_column(table, column) for column in zip(*estimates, strict=True)), strict=True
    )
    rows = [
        [*row.printed, *texts, str(cells[0].runs)]
        for row, texts, cells in zip(table.rows, printed, estimates, strict=True)
    ]
    left, width = 1 + len(table.keys), len(table.attacks)
    labels, attacks = table.headings[:left], table.headings[left:]
    groups = [
        (label, left + place * width + 1, left + (place + 1) * width)
        for place, (_, label) in enumerate(table.datasets)
    ]
    headings = [*labels, *attacks * max(len(groups), 1), "Runs"]
    alignment = "l" * left + "r" * (len(headings) - left)
    caption = _caption(table, estimates)
    latex = booktabs(caption, alignment, headings, (map(to_latex, row) for row in rows), groups)
    # A Markdown heading cannot span several columns, so each column names its own dataset.
    flat_headings = [
        f"{label}: {attack}" for label, _, _ in groups for attack in attacks
    ] or attacks
    return numbers, latex, to_markdown([*labels, *flat_headings, "Runs"], rows, left)


def _caption(table: Scores, estimates: list[list[Estimate]]) -> str:
    if not table.footer:
        return table.title
    has_seeds = any(cell.runs > 1 for cells in estimates for cell in cells)
    unit = "Accuracy in percent" + ": mean ± standard deviation over runs" * has_seeds
    unit += ". The highest of each column is in bold" * table.marks_best
    counts = [f"{cell.images:,}" for cell in estimates[0][:: len(table.attacks)]]
    images = " and ".join(counts) if len(set(counts)) > 1 else counts[0]
    return f"{table.title.rstrip('.')}. {unit}. {table.provenance} Test images: {images}."


def _formatted_column(table: Scores, column: Sequence[Estimate]) -> list[str]:
    """Format the cells of a column, with the highest mean in bold if the table marks the best.

    Means are compared as they are printed, so all that round to the highest are bold.
    """
    means = [f"{cell.value:.{table.decimals}f}" for cell in column]
    texts = [
        mean + (f" ± {cell.sd:.{table.decimals}f}" if cell.runs > 1 else "")
        for mean, cell in zip(means, column, strict=True)
    ]
    best = max(means, key=float) if table.marks_best else None
    return [Bold(text) if mean == best else text for mean, text in zip(means, texts, strict=True)]

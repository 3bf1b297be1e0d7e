"""Writes tables as numbers for programs, and as LaTeX (booktabs) and Markdown for readers."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace

import pandas as pd

from robustlens.experiments.labels import cell_label
from robustlens.experiments.layouts import Statistic, Table
from robustlens.reporting.statistics import Estimate, estimate
from robustlens.reporting.text import to_latex, to_markdown

# The number of characters in a line of small print, and in a line of a stacked heading.
PAGE_CHARACTERS, STACKED_CHARACTERS = 80, 10

Cell = str | Estimate | None


def tabulate(table: Table) -> tuple[pd.DataFrame, str, str]:
    """Compute the table's cells, and return them as a frame, as LaTeX and as Markdown."""
    rows: list[list[Cell]] = [
        [
            replace(estimate(cell), published=cell.published)
            if isinstance(cell, Statistic)
            else cell
            for cell in row
        ]
        for row in table.rows
    ]
    return _numbers(table, rows), _latex(table, rows), _markdown(table, rows)


def _numbers(table: Table, rows: Sequence[Sequence[Cell]]) -> pd.DataFrame:
    columns, published = {}, {}
    for name, cells in zip(table.columns, zip(*rows, strict=True), strict=True):
        columns[name] = [_text(cell) for cell in cells]
        bounds = [cell.interval if isinstance(cell, Estimate) else None for cell in cells]
        if any(map(_is_mean, cells)):
            columns[f"{name}_sd"] = [_sd(cell) for cell in cells]
        elif table.intervals and any(bounds):
            for side, suffix in enumerate(("low", "high")):
                columns[f"{name}_{suffix}"] = [
                    _number(interval[side]) if interval else "" for interval in bounds
                ]
        values = [cell.published if isinstance(cell, Estimate) else None for cell in cells]
        if any(values):
            published[f"published_{name}"] = [_number(value) if value else "" for value in values]
    return pd.DataFrame(columns | published)


def _latex(table: Table, rows: Sequence[Sequence[Cell]]) -> str:
    def formatted(cell: Cell) -> str:
        text = _text(cell)
        if _is_mean(cell):
            text = rf"{text} $\pm$ {_sd(cell)}"
        elif table.intervals and text and isinstance(cell, Estimate) and cell.interval:
            low, high = (bound - float(cell.value) for bound in cell.interval)
            return f"${text}_{{{low:+.1f}}}^{{{high:+.1f}}}$"
        if isinstance(cell, Estimate) and cell.published:
            return f"{text} ({_number(cell.published)})"
        return (
            text
            if _is_mean(cell)
            else to_latex(cell_label(text) if isinstance(cell, str) else text) or "--"
        )

    estimates = (cell for row in rows for cell in row if isinstance(cell, Estimate))
    images = ", ".join(dict.fromkeys(f"{cell.images:,} {cell.split}" for cell in estimates))
    unit = "Shares are in percent"
    if any(_is_mean(cell) for row in rows for cell in row):
        unit += ", as mean ± standard deviation over seeds"
    elif table.intervals:
        unit += ", with 95% intervals"
    caption = f"{table.title}. {unit}. {table.provenance} Images: {images}."
    alignment = "".join("l" if isinstance(cell, str) else "r" for cell in rows[0])
    return booktabs(caption, alignment, table.headings, (map(formatted, row) for row in rows))


def _markdown(table: Table, rows: Sequence[Sequence[Cell]]) -> str:
    def formatted(cell: Cell) -> str:
        if not isinstance(cell, Estimate):
            return cell_label(cell or "")
        text = _text(cell)
        if _is_mean(cell):
            text += f" ± {_sd(cell)}"
        elif table.intervals and text and cell.interval:
            text += " ({:.1f} to {:.1f})".format(*cell.interval)
        return f"{text} ({_number(cell.published)})" if cell.published else text

    labels = sum(isinstance(cell, str) for cell in rows[0])
    return to_markdown(table.headings, (list(map(formatted, row)) for row in rows), labels)


def booktabs(
    caption: str,
    alignment: str,
    headings: Iterable[str],
    rows: Iterable[Iterable[str]],
    groups: Sequence[tuple[str, int, int]] = (),
) -> str:
    """Return a LaTeX table in the booktabs style.

    The cells of `rows` must be LaTeX already. The caption and the headings are plain text, which is
    escaped here. Each of `groups` is a title above the headings, with the first and last columns
    that it spans, counted from 1.
    """

    def line(cells: Iterable[str]) -> str:
        return " & ".join(cells) + r" \\"

    headings = list(headings)
    is_wide = sum(len(heading) + 2 for heading in headings) > PAGE_CHARACTERS
    titles = [
        rf"\multicolumn{{{last - first + 1}}}{{c}}{{{to_latex(title)}}}"
        for title, first, last in groups
    ]
    spanning = [
        line([""] * (groups[0][1] - 1 if groups else 0) + titles),
        " ".join(rf"\cmidrule(lr){{{first}-{last}}}" for _, first, last in groups),
    ]
    lines = [
        r"\begin{table}",
        r"\centering" + (r"\footnotesize\setlength{\tabcolsep}{3pt}" if is_wide else r"\small"),
        rf"\caption{{{to_latex(caption)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        *(spanning if groups else ()),
        line(map(_stacked if is_wide else to_latex, headings)),
        r"\midrule",
        *map(line, rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _stacked(heading: str) -> str:
    """Put a heading's words below one another, so that a wide table fits the page."""
    words = textwrap.wrap(
        heading, STACKED_CHARACTERS, break_long_words=False, break_on_hyphens=False
    )
    lines = r"\\".join(map(to_latex, words))
    return rf"\begin{{tabular}}[b]{{@{{}}c@{{}}}}{lines}\end{{tabular}}" if words[1:] else lines


def _is_mean(cell: Cell) -> bool:
    """Return whether the cell is a defined mean over several runs."""
    return isinstance(cell, Estimate) and cell.runs > 1 and bool(_text(cell))


def _sd(cell: Cell) -> str:
    return _number(cell.sd, cell.decimals) if isinstance(cell, Estimate) else ""


def _text(cell: Cell) -> str:
    if not isinstance(cell, Estimate):
        return cell or ""
    return cell.value if isinstance(cell.value, str) else _number(cell.value, cell.decimals)


def _number(value: float, decimals: int = 2) -> str:
    return "" if math.isnan(value) else f"{value:.{decimals}f}"

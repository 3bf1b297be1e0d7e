"""A table as CSV and LaTeX."""

from robustlens.figures.tables import tabulate
from robustlens.figures.text import to_csv
from robustlens.layouts import Table
from robustlens.storage import write_text


def run(spec: Table) -> None:
    numbers, latex = tabulate(spec)
    write_text(spec.path.with_suffix(".tex"), latex)
    write_text(spec.path, to_csv(numbers))

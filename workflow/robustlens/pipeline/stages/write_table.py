"""A table as CSV and LaTeX."""

from robustlens.experiments.layouts import Claims, Table
from robustlens.reporting.tables import tabulate
from robustlens.reporting.text import to_csv
from robustlens.reporting.verdicts import tabulate_claims
from robustlens.storage import write_text


def run(spec: Table | Claims) -> None:
    numbers, latex = tabulate(spec) if isinstance(spec, Table) else tabulate_claims(spec)
    write_text(spec.path.with_suffix(".tex"), latex)
    write_text(spec.path, to_csv(numbers))

"""Writes a table of accuracies, scores or claims."""

from robustlens.experiments.layouts import Claims, Scores, Table
from robustlens.reporting.scores import tabulate_scores
from robustlens.reporting.tables import tabulate
from robustlens.reporting.text import to_csv, to_markdown
from robustlens.reporting.verdicts import tabulate_claims
from robustlens.storage import write_text


def run(spec: Table | Scores | Claims) -> None:
    """Write the table as CSV, LaTeX and Markdown."""
    if isinstance(spec, Scores):
        numbers, latex, markdown = tabulate_scores(spec)
    elif isinstance(spec, Table):
        numbers, latex, markdown = tabulate(spec)
    else:
        numbers, latex = tabulate_claims(spec)
        cells = numbers.round(4).astype(str).mask(numbers.isna(), "")
        markdown = to_markdown(list(numbers.columns), cells.to_numpy().tolist())
    write_text(spec.path.with_suffix(".tex"), latex)
    write_text(spec.path.with_suffix(".md"), markdown)
    write_text(spec.path, to_csv(numbers))

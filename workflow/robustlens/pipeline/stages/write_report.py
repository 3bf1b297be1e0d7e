"""Writes the report."""

from robustlens.experiments.layouts import Report
from robustlens.reporting.page import render
from robustlens.storage import write_text


def run(spec: Report) -> None:
    """Write the verdicts, figures and tables as one HTML page."""
    write_text(spec.path, render(spec))

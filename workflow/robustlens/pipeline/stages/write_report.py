"""The verdicts, figures and tables as one page."""

from robustlens.experiments.layouts import Report
from robustlens.reporting.page import render
from robustlens.storage import write_text


def run(spec: Report) -> None:
    write_text(spec.path, render(spec))

"""Defines the `robustlens` command.

Each subcommand imports its heavy dependencies only when it runs, so `--help` answers at once.
"""

import logging
import sys
import warnings

import typer

from robustlens.cli import analyses, audit, certify, doctor, project, results
from robustlens.cli.options import WithSnakemakesLists
from robustlens.errors import RobustlensError
from robustlens.identity.sources import importing_from_here
from robustlens.runtime.hardware.memory import reporting_no_memory

app = typer.Typer(
    help="What adversarial training does inside a neural network.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(analyses.compare)
app.command()(analyses.evaluate)
app.command()(audit.audit)
app.command()(certify.certify)
app.command()(analyses.distill)
app.command()(analyses.layers)
app.command()(project.init)
app.command()(project.schema)
app.command(cls=WithSnakemakesLists, context_settings={"ignore_unknown_options": True})(project.run)
app.command("list", cls=WithSnakemakesLists)(project.list_targets)
app.command(cls=WithSnakemakesLists)(results.plan)
app.command(cls=WithSnakemakesLists)(results.report)
app.command(cls=WithSnakemakesLists, context_settings={"ignore_unknown_options": True})(
    doctor.doctor
)
app.command()(results.status)
app.command(cls=WithSnakemakesLists)(results.clean)


def main() -> None:
    """Run the command line, and show warnings and expected errors without a traceback."""
    warnings.showwarning = lambda message, *_, **__: logging.warning("%s", message)
    logging.basicConfig(format="robustlens: %(message)s")
    try:
        # A user's network may import other modules from the working directory as it runs.
        with importing_from_here(), reporting_no_memory():
            app()
    except (RobustlensError, OSError) as error:
        sys.exit(f"robustlens: {error}")

"""The `robustlens` command. Each command imports what it needs, so `--help` answers at once."""

import logging
import sys
import warnings

import typer

from robustlens.cli import analyses, project, results
from robustlens.errors import RobustlensError

TAKES_CONFIG = {"allow_extra_args": True, "ignore_unknown_options": True}

app = typer.Typer(
    help="What adversarial training does inside a neural network.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(analyses.compare)
app.command()(analyses.evaluate)
app.command()(analyses.distill)
app.command()(analyses.layers)
app.command()(project.init)
app.command(context_settings=TAKES_CONFIG)(project.run)
app.command("list", context_settings=TAKES_CONFIG)(project.list_targets)
app.command(context_settings=TAKES_CONFIG)(results.plan)
app.command(context_settings=TAKES_CONFIG)(results.report)
app.command()(results.status)
app.command(context_settings=TAKES_CONFIG)(results.clean)


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: logging.warning("%s", message)
    logging.basicConfig(format="robustlens: %(message)s")
    try:
        app()
    except (RobustlensError, OSError) as error:
        sys.exit(f"robustlens: {error}")

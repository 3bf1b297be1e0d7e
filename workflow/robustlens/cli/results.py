"""Defines the commands that inspect this folder's results: what is stale, running or unused."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from robustlens.cli.columns import print_columns
from robustlens.cli.options import Config, ConfigFiles, Targets
from robustlens.errors import RobustlensError


def plan(
    targets: Targets,
    config: Config = None,
    configfile: ConfigFiles = None,
    each: Annotated[bool, typer.Option("--each", help="List every job.")] = False,
) -> None:
    """Say what is stale and why, and estimate the hours and disk space. Nothing is built.

    \b
    robustlens plan fig31 table2 --config scale=small
    """
    from robustlens.experiments.catalogue import Catalogue
    from robustlens.pipeline.launch import Overrides
    from robustlens.pipeline.planning.limits import check_limits, free_disk
    from robustlens.pipeline.planning.plan import due_jobs, estimate
    from robustlens.pipeline.staleness.revisions import components_of
    from robustlens.runtime.hardware.memory import GB
    from robustlens.settings.loading import load_settings

    overrides = Overrides(configfile or (), config or ())
    settings = load_settings(*overrides.layers)
    catalogue = Catalogue(settings)
    steps = due_jobs(targets, overrides, catalogue)
    if not steps:
        typer.echo("Nothing is stale.")
        return
    if each:
        print_columns([str(step.result.path), step.reason] for step in steps)
        typer.echo()
    rows, hardware = estimate(steps, settings.device)
    hours, gigabytes = sum(row.hours for row in rows), sum(row.gigabytes for row in rows)
    print_columns(
        [
            ["rule", "jobs", "hours", "GB", "why"],
            *(
                [row.rule, str(row.jobs), f"{row.hours:,.2f}", f"{row.gigabytes:,.2f}", row.reason]
                for row in rows
            ),
            ["total", str(len(steps)), f"{hours:,.2f}", f"{gigabytes:,.2f}", ""],
        ]
    )
    typer.echo(f"\nHours are for one job at a time on {hardware}.")
    used = (component for step in steps for component in components_of(step.result))
    if edited := sorted(
        {component.key for component in used if not (component.is_released or component.is_plugin)}
    ):
        typer.echo(f"This code is new or edited since the release: {', '.join(edited)}.")
    typer.echo(f"The disk has {free_disk() / GB:,.0f} GB free.")
    try:
        check_limits([step.result for step in steps], settings, on_this_host=True)
    except RobustlensError as error:
        typer.echo(f"A run on this host would be refused. {error}")


def report(config: Config = None, configfile: ConfigFiles = None) -> None:
    """Judge the claims, and write the report, from what has been built. Nothing is trained.

    The settings are those of the last build, unless you give --config or --configfile.

    \b
    robustlens report
    """
    import pandas as pd

    from robustlens.experiments.catalogue import Catalogue
    from robustlens.pipeline.inspection.partial_report import (
        damaged_targets,
        latest_config,
        report_so_far,
    )
    from robustlens.pipeline.launch import Overrides
    from robustlens.pipeline.stages import job
    from robustlens.settings.loading import load_settings, merged_overrides
    from robustlens.specs.encoding import from_json

    if damaged := " ".join(damaged_targets()):
        typer.echo(f"Left out, being damaged. Rebuild with: robustlens run {damaged}", err=True)
    layers = Overrides(configfile or (), config or ()).layers
    if (latest := latest_config()) and not (config or configfile):
        layers = [latest]
    claims, page = report_so_far(Catalogue(settings := load_settings(*layers)))
    for layout in (claims, page):
        # Pass the layout through JSON, as a job receives it. JSON rounds the layout's weights,
        # which can change the last digit of a number.
        job.run(from_json(layout.to_json()), config=merged_overrides(*layers))
    rows = pd.read_csv(claims.path)
    counts = rows.dropna(subset="value")["verdict"].value_counts()
    summary = ", ".join(f"{verdict}: {count}" for verdict, count in counts.items())
    typer.echo(
        f"{counts.sum()} of {len(rows)} claims are measured at scale={settings.scale}"
        f"{f' ({summary})' if summary else ''}.\nWrote {claims.path} and {page.path}."
    )


def status() -> None:
    """Show the running trainings, and those that stopped and will resume."""
    from robustlens.pipeline.inspection.status import unfinished_trainings

    def percent(accuracy: float | None) -> str:
        return "-" if accuracy is None else f"{accuracy:.1f}%"

    rows = [
        [
            str(run.folder),
            f"running on {run.host}" if run.host else "stopped",
            f"{run.finished_epochs}/{run.epochs}",
            percent(run.clean_accuracy),
            percent(run.adversarial_accuracy),
            "-" if run.seconds_left is None else str(timedelta(seconds=round(run.seconds_left))),
        ]
        for run in unfinished_trainings()
    ]
    if rows:
        print_columns([["model", "state", "epochs", "clean", "attacked", "time left"], *rows])
    else:
        typer.echo(f"No training is running or unfinished in {Path('results').absolute()}.")


def clean(
    config: Config = None,
    configfile: ConfigFiles = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete what is listed.")] = False,
    models: Annotated[bool, typer.Option("--models", help="Also list trained models.")] = False,
) -> None:
    """List the results that no target of any scale uses. Trained models are left out.

    Give the --config and --configfile that you build with, since they decide what is used:

    \b
    robustlens clean --config data_dir=~/datasets
    """
    from robustlens.pipeline.inspection import unused
    from robustlens.pipeline.launch import Overrides
    from robustlens.runtime.hardware.memory import GB

    paths = unused.unused_results(Overrides(configfile or (), config or ()).layers, models)
    sizes = {path: unused.size_of(path) / GB for path in paths}
    print_columns([str(path), f"{size:,.3f} GB"] for path, size in sizes.items())
    summary = f"{len(paths)} unused results, {sum(sizes.values()):,.3f} GB."
    if delete:
        unused.delete(paths)
        typer.echo(f"Deleted {summary}")
    else:
        typer.echo(f"{summary} Add --delete to delete them." if paths else "Nothing is unused.")

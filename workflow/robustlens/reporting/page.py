"""Renders the report as one HTML file, which embeds its pictures and numbers and runs no script."""

import gzip
import json
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from robustlens.experiments.layouts import Exhibit, Report
from robustlens.reporting import verdicts
from robustlens.reporting.text import as_base64, render_template
from robustlens.settings.loading import merged_overrides

MOST_ROWS = 120  # If a figure's CSV has more rows, the page shows a summary by panel instead.
# For each target, the claims that only its `paper` scale can decide, and its estimated GPU-hours.
# `make release-record` writes this file.
GPU_CLAIMS = Path(__file__).with_name("gpu_claims.json")
Record = Mapping[Any, Any]
Item = TypeVar("Item")


@dataclass
class PageSection:
    """A `PageSection` is a figure or table of the report, with the claims that it decides.

    `shown` holds what the template displays. It is None if the figure or table is not built.
    """

    name: str
    title: str
    origin: str
    shown: dict[str, Any] | None
    claims: list[Record]

    @property
    def counts(self) -> dict[str, int]:
        return _counts(self.claims)


def render(report: Report) -> str:
    """Return the HTML of the report."""
    config = _record(report.claims.path).get("config", {})
    rows = [
        {key: "" if pd.isna(value) else value for key, value in row.items()}
        | {"estimate": verdicts.estimate_text(row), "threshold": verdicts.threshold_text(row)}
        | _split_reason(row)
        for row in pd.read_csv(report.claims.path).to_dict("records")
    ]
    measured = [row for row in rows if row["estimate"]]
    sections = [
        section for exhibit in report.exhibits if (section := _section(exhibit, measured, config))
    ]
    pictured = [section for section in sections if section.shown and section.shown["picture"]]
    # A reason that several claims share is given once, at the top.
    reasons = Counter(row["cause"] for row in measured if row["verdict"] == verdicts.INCONCLUSIVE)
    return render_template(
        "page.html",
        report=report,
        counts=_counts(measured),
        failing=[row for row in measured if row["verdict"] == verdicts.FAILS],
        shared_reasons={reason: count for reason, count in reasons.most_common() if count > 2},
        lead=next((section for section in pictured if section.claims), next(iter(pictured), None)),
        sections=sections,
        contents=_grouped(sections, lambda section: section.origin),
        unmeasured=_grouped(
            (row for row in rows if not row["estimate"]), lambda row: row["reason"]
        ),
        for_a_gpu=_for_a_gpu(rows),
        claims_file=_embedded(report.claims.path),
        claims_command=command("claims", config),
        unbuilt=[
            (exhibit.title, command(exhibit.name, config))
            for exhibit in report.exhibits
            if not exhibit.target
        ],
    )


def command(name: str, config: Mapping[str, Any]) -> str:
    """Return the shell command that builds the target `name` with the settings in `config`.

    Values other than strings are written as JSON, because `--config` reads each value as YAML,
    which includes JSON.
    """
    # A config recorded by an earlier release may hold a credential, which `merged_overrides`
    # refuses.
    settings = merged_overrides(config) if config else {}
    values = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in settings.items()
    }
    words = [f"{key}={value}" for key, value in values.items()]
    return shlex.join(["robustlens", "run", name, *["--config"] * bool(words), *words])


def _for_a_gpu(rows: Iterable[Record]) -> list[dict[str, Any]]:
    """List the undecided claims that need a GPU, by target, with its command and its hours."""
    undecided = {
        row["claim"]: row["statement"] for row in rows if row["verdict"] == verdicts.INCONCLUSIVE
    }
    return [
        entry | {"statements": statements, "command": command(target, {"scale": "paper"})}
        for target, entry in json.loads(GPU_CLAIMS.read_bytes()).items()
        if (statements := [undecided[name] for name in entry["claims"] if name in undecided])
    ]


def _section(exhibit: Exhibit, claims: Iterable[Record], config: Record) -> PageSection | None:
    """Return the exhibit's section, or None if it is not built and has no measured claim."""
    own_claims = [row for row in claims if row["targets"].split()[0] == exhibit.name]
    if exhibit.target is None:
        return (
            PageSection(exhibit.name, exhibit.title, exhibit.origin, None, own_claims)
            if own_claims
            else None
        )
    shown = vars(exhibit) | _as_built(exhibit.name, exhibit.target.path, config)
    return PageSection(
        exhibit.name, shown["record"]["spec"]["title"], exhibit.origin, shown, own_claims
    )


def _split_reason(row: Record) -> dict[str, str]:
    """Split a claim's reason into its first sentence, the cause, and any further remarks.

    The cause says why the claim is inconclusive.
    """
    cause, *remark = re.split(
        r"(?<=\.) ", "" if pd.isna(row["reason"]) else row["reason"], maxsplit=1
    )
    return {"cause": cause, "remark": "".join(remark)}


def _counts(claims: Iterable[Record]) -> dict[str, int]:
    """Count the claims that have each verdict, leaving out the verdicts that no claim has."""
    counts = Counter(row["verdict"] for row in claims)
    order = verdicts.HOLDS, verdicts.FAILS, verdicts.INCONCLUSIVE
    return {verdict: counts[verdict] for verdict in order if counts[verdict]}


def _grouped(items: Iterable[Item], key: Callable[[Item], str]) -> dict[str, list[Item]]:
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _as_built(name: str, path: Path, config: Record) -> dict[str, Any]:
    """Read what the page shows of a built target: its picture, numbers, record and command.

    The command has the settings with which the target was built, which may not be the report's.
    """
    record, picture = _record(path), path.with_suffix(".png")
    numbers = pd.read_csv(path.with_suffix(".csv"), dtype=str, keep_default_na=False)
    summarised = picture.exists() and len(numbers) > MOST_ROWS
    return {
        "command": command(name, record.get("config", config)),
        "record": record,
        "versions": json.loads(record["versions"]),
        "picture": as_base64(picture.read_bytes()) if picture.exists() else "",
        "numbers": _summary(numbers) if summarised else _with_intervals_folded(numbers),
        "summarised": summarised,
        "rows": len(numbers),
        "file": _embedded(path.with_suffix(".csv")),
    }


def _with_intervals_folded(numbers: pd.DataFrame) -> pd.DataFrame:
    """Move the columns NAME_low and NAME_high into brackets after the value in NAME."""
    folded = numbers.copy()
    for name in numbers.columns:
        if f"{name}_low" in numbers:
            low, high = folded.pop(f"{name}_low"), folded.pop(f"{name}_high")
            folded[name] += (" (" + low + " to " + high + ")").where(low != "", "")
    return folded


def _summary(numbers: pd.DataFrame) -> pd.DataFrame:
    """Summarise a figure's numbers with a row for each panel, or for each series of a panel."""
    names = ("panel_row", "panel_column", "panel", "y_axis", "x_axis", "series", "part", "measure")
    keys = [numbers[name] for name in (*names, "model", "section") if name in numbers]
    if "value" not in numbers:
        return numbers.groupby(keys, sort=False).size().reset_index(name="rows")
    values = pd.to_numeric(numbers["value"]).groupby(keys, sort=False)
    return values.agg(["count", "min", "mean", "max"]).round(3).reset_index()


def _record(target: Path) -> Record:
    """Read the JSON record that is stored beside a target."""
    return dict(json.loads(target.with_suffix(".json").read_bytes()))


def _embedded(table: Path) -> str:
    """Return the file compressed and in base64, for a download link within the page."""
    return as_base64(gzip.compress(table.read_bytes(), 6, mtime=0))

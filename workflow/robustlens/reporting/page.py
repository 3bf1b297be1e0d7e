"""The report: one HTML file that holds its pictures and numbers, and runs no script."""

import gzip
import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from robustlens.experiments.layouts import Exhibit, Report
from robustlens.reporting import verdicts
from robustlens.reporting.text import as_base64, filled_in
from robustlens.settings.loading import as_given

MOST_ROWS = 120  # of a figure's numbers on the page; more are summarised by panel
Record = Mapping[str, Any]


def render(report: Report) -> str:
    config = _record(report.claims.path).get("config", {})
    claims = pd.read_csv(report.claims.path)
    rows = [
        {key: "" if pd.isna(value) else value for key, value in row.items()}
        | {"estimate": verdicts.estimate_text(row), "threshold": verdicts.threshold_text(row)}
        for row in claims.to_dict("records")
    ]
    exhibits = [_exhibit(one, config) for one in report.exhibits]
    return filled_in(
        "page.html",
        report=report,
        verdicts=(verdicts.HOLDS, verdicts.FAILS, verdicts.INCONCLUSIVE),
        measured=[row for row in rows if row["estimate"]],
        unmeasured=[row for row in rows if not row["estimate"]],
        claims_file=_embedded(report.claims.path),
        claims_command=command("claims", config),
        built={one["name"]: one for one in exhibits if one["target"]},
        unbuilt=[one for one in exhibits if not one["target"]],
    )


def command(name: str, config: Mapping[str, Any]) -> str:
    """Each value is read as YAML, of which JSON is a part."""
    given = as_given(config) if config else {}  # An earlier release's record may hold a credential.
    values = {key: one if isinstance(one, str) else json.dumps(one) for key, one in given.items()}
    words = [f"{key}={value}" for key, value in values.items()]
    return shlex.join(["robustlens", "run", name, *["--config"] * bool(words), *words])


def _exhibit(exhibit: Exhibit, config: Mapping[str, Any]) -> dict[str, Any]:
    """It is shown as it was built, with its own settings, which may not be the report's."""
    if exhibit.target is None:
        return vars(exhibit) | {"command": command(exhibit.name, config)}
    path = exhibit.target.path
    record, picture = _record(path), path.with_suffix(".png")
    numbers = pd.read_csv(path.with_suffix(".csv"), dtype=str, keep_default_na=False)
    summarised = picture.exists() and len(numbers) > MOST_ROWS
    return vars(exhibit) | {
        "command": command(exhibit.name, record.get("config", config)),
        "provenance": record["spec"]["provenance"],
        "record": record,
        "versions": json.loads(record["versions"]),
        "picture": as_base64(picture.read_bytes()) if picture.exists() else "",
        "numbers": _summary(numbers) if summarised else numbers,
        "summarised": summarised,
        "rows": len(numbers),
        "file": _embedded(path.with_suffix(".csv")),
    }


def _summary(numbers: pd.DataFrame) -> pd.DataFrame:
    names = ("panel_row", "panel_column", "panel", "y_axis", "x_axis", "series", "part", "measure")
    keys = [numbers[name] for name in (*names, "model", "section") if name in numbers]
    if "value" not in numbers:
        return numbers.groupby(keys, sort=False).size().reset_index(name="rows")
    values = pd.to_numeric(numbers["value"]).groupby(keys, sort=False)
    return values.agg(["count", "min", "mean", "max"]).round(3).reset_index()


def _record(target: Path) -> Record:
    return dict(json.loads(target.with_suffix(".json").read_bytes()))


def _embedded(table: Path) -> str:
    return as_base64(gzip.compress(table.read_bytes(), 6, mtime=0))

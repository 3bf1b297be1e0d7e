"""Describes the claims table and the report from whichever results are already on disk."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.experiments.catalogue import CLAIMS, OPTIONAL_TOPICS, TOPICS, Catalogue
from robustlens.experiments.claims import Topic
from robustlens.experiments.entries import Entry
from robustlens.experiments.layouts import Claim, Exhibit, Layout, Report, Stored, results_in
from robustlens.experiments.study import Study
from robustlens.pipeline.staleness.freshness import Freshness, record_path
from robustlens.specs import RESULTS, Result
from robustlens.storage import read_record
from robustlens.storage.marks import damaged_file


def latest_config() -> dict[str, Any] | None:
    """Return the config of the figure or table that was built last, or None if it is empty."""
    records = [json.loads(record_path(path).read_bytes()) for path in _targets() if _is_built(path)]
    if not records:
        raise RobustlensError(
            f"{RESULTS.absolute()} has no figure or table yet. Build one, as with `robustlens run "
            "fig2`, or go to the folder that you built in."
        )
    latest = max(
        records, key=lambda record: (record["written"], record["spec"]["name"] != "claims")
    )
    config = dict(latest.get("config", {}))
    if not Path(config.get("data_dir", ".")).expanduser().is_dir():
        del config["data_dir"]  # The results were copied without their data.
    return config or None


def damaged_targets() -> list[str]:
    """Return the names of the figures and tables whose record or files are damaged."""
    return [path.stem for path in _targets() if record_path(path).exists() and not _is_built(path)]


def _targets() -> list[Path]:
    return [*RESULTS.glob("figures/*.pdf"), *RESULTS.glob("tables/*.csv")]


def report_so_far(catalogue: Catalogue) -> tuple[Layout, Report]:
    """Return the layouts of the claims table and of the report, using only what is built.

    A claim whose results are missing or stale is left unmeasured. A stale figure or table is shown
    with a warning.
    """
    freshness = Freshness()

    def is_current(result: Result) -> bool:
        return result.path.exists() and not freshness.why_stale(result)

    def exhibits() -> Iterator[Exhibit]:
        for entry in catalogue.targets.values():
            if entry is CLAIMS:
                continue
            if _is_built(Path(entry.target)):
                yield entry.exhibit(Stored(entry.target), _warning(entry, catalogue, freshness))
            elif entry.name in catalogue.entries:
                yield entry.exhibit(None)

    study = catalogue.study
    claims = [claim for topic in TOPICS for claim in _claims_so_far(topic, study, is_current)]
    optional = (
        claim for topic in OPTIONAL_TOPICS for claim in _claims_so_far(topic, study, is_current)
    )
    claims += [claim for claim in optional if claim.parts]
    table = replace(CLAIMS, describe=lambda _: claims).layout(study)
    return table, catalogue.report_of(table, tuple(exhibits()))


def _claims_so_far(topic: Topic, study: Study, is_current: Callable[[Result], bool]) -> list[Claim]:
    """Return a topic's claims, leaving unmeasured each claim whose results are not all current."""
    try:
        claims = topic.claims(study)
    except RobustlensError as error:
        statement = f"The claims of {topic.target}."
        return [Claim(topic.target, (topic.target,), "", statement, "", obstacle=str(error))]
    return [
        claim if all(map(is_current, results_in(claim))) else _unbuilt(claim) for claim in claims
    ]


def _unbuilt(claim: Claim) -> Claim:
    """Return `claim` without its measurements, and with a note of the targets to build."""
    missing = f"Not built, or stale: build {' and '.join(claim.targets)}."
    return replace(claim, parts=(), networks=(), obstacle=f"{missing} {claim.obstacle}".strip())


def _is_built(target: Path) -> bool:
    """Return whether a target has its record and its files, and none of them is damaged."""
    record = read_record(record_path(target))
    is_there = target.exists() and target.with_suffix(".csv").exists()
    return bool(is_there and record and not damaged_file(target, record.get("files", {})))


def _warning(entry: Entry, catalogue: Catalogue, freshness: Freshness) -> str:
    """Return the warning to show beside a built target, or "" if the target is current."""
    try:
        stale_reason = freshness.why_stale(catalogue.layout(entry.name))
    except RobustlensError as error:
        return f"Whether this is current is unknown. {error}"
    return (
        stale_reason
        and f"This is stale, unlike the verdicts above: {stale_reason}. It is shown as built."
    )

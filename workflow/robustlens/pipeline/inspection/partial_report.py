"""The claims table and the report, as far as the results on the disk go."""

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
    """That of the figure or table that was built last."""
    records = [json.loads(record_path(path).read_bytes()) for path in _targets() if _is_built(path)]
    if not records:
        raise RobustlensError(
            f"{RESULTS.absolute()} has no figure or table yet. Build one, as with `robustlens run "
            "fig2`, or go to the folder that you built in."
        )
    latest = max(records, key=lambda one: (one["written"], one["spec"]["name"] != "claims"))
    config = dict(latest.get("config", {}))
    if not Path(config.get("data_dir", ".")).expanduser().is_dir():
        del config["data_dir"]  # The results were copied without their data.
    return config or None


def damaged_targets() -> list[str]:
    return [path.stem for path in _targets() if record_path(path).exists() and not _is_built(path)]


def _targets() -> list[Path]:
    return [*RESULTS.glob("figures/*.pdf"), *RESULTS.glob("tables/*.csv")]


def report_so_far(catalogue: Catalogue) -> tuple[Layout, Report]:
    freshness = Freshness()

    def is_current(result: Result) -> bool:
        return result.path.exists() and not freshness.fault(result)

    def exhibits() -> Iterator[Exhibit]:
        for entry in catalogue.targets.values():
            if entry is CLAIMS:
                continue
            if _is_built(Path(entry.target)):
                yield entry.exhibit(Stored(entry.target), _warning(entry, catalogue, freshness))
            elif entry.name in catalogue.entries:
                yield entry.exhibit(None)

    study = catalogue.study
    claims = [one for topic in TOPICS for one in _claims_so_far(topic, study, is_current)]
    optional = (
        one for topic in OPTIONAL_TOPICS for one in _claims_so_far(topic, study, is_current)
    )
    claims += [one for one in optional if one.parts]
    table = replace(CLAIMS, describe=lambda _: claims).layout(study)
    return table, catalogue.report_of(table, tuple(exhibits()))


def _claims_so_far(topic: Topic, study: Study, is_current: Callable[[Result], bool]) -> list[Claim]:
    try:
        found = topic.claims(study)
    except RobustlensError as error:
        statement = f"The claims of {topic.target}."
        return [Claim(topic.target, (topic.target,), "", statement, "", obstacle=str(error))]
    return [one if all(map(is_current, results_in(one))) else _unbuilt(one) for one in found]


def _unbuilt(claim: Claim) -> Claim:
    missing = f"Not built, or stale: build {' and '.join(claim.targets)}."
    return replace(claim, parts=(), networks=(), obstacle=f"{missing} {claim.obstacle}".strip())


def _is_built(target: Path) -> bool:
    record = read_record(record_path(target))
    is_there = target.exists() and target.with_suffix(".csv").exists()
    return bool(is_there and record and not damaged_file(target, record.get("files", {})))


def _warning(entry: Entry, catalogue: Catalogue, freshness: Freshness) -> str:
    try:
        fault = freshness.fault(catalogue.layout(entry.name))
    except RobustlensError as error:
        return f"Whether this is current is unknown. {error}"
    return fault and f"Out of step with the verdicts above: {fault}. It is shown as it was built."

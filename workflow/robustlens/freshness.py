"""Whether a stored result is current, judged from the results alone.

Snakemake judges by modification times and by its own records, and copying a folder loses both. So
each result keeps a lineage: a hash of its spec and code, and the identity of each result it read.
"""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robustlens.encoding import short_hash
from robustlens.errors import RobustlensError
from robustlens.fingerprint import fingerprint
from robustlens.layouts import Layout
from robustlens.specs import RESULTS, Dataset, Download, Network, Result
from robustlens.storage import RECEIPT, WEIGHTS, open_hdf5

WEIGHTS_TAIL = 2**16  # bytes; a weights file ends in late layers, which no two trainings share


@dataclass(frozen=True)
class Verdict:
    """With neither `current` nor a `fault`, there is too little on the disk to tell."""

    current: bool = False
    fault: str = ""


def lineage_now(result: Result) -> str:
    """What a job that makes `result` at this moment records."""
    inputs = {path.as_posix(): _identity(path) for path in _measured_inputs(result)}
    return json.dumps(_own_part(result) | {"inputs": inputs}, sort_keys=True)


def record_path(target: Path) -> Path:
    """Where a figure or table keeps what its own format has no room for."""
    return target.with_suffix(".json")


def stored_inputs(path: Path) -> list[Path]:
    lineage = _stored_stamp(path).get("lineage")
    return list(map(Path, json.loads(lineage)["inputs"])) if lineage else []


def stored_spec(path: Path) -> str | None:
    spec = _stored_stamp(path).get("spec")
    return json.dumps(spec) if isinstance(spec, dict) else spec


class Freshness:
    """Each file is read once, so an instance serves one look at the disk."""

    def __init__(self) -> None:
        self._verdicts: dict[Path, Verdict] = {}
        self._identities: dict[Path, str | None] = {}

    def of(self, result: Result) -> Verdict:
        if result.path not in self._verdicts:
            self._verdicts[result.path] = self._judge(result)
        return self._verdicts[result.path]

    def _judge(self, result: Result) -> Verdict:
        if isinstance(result, Network):
            return Verdict(current=(result.folder / WEIGHTS).exists())
        if isinstance(result, Download) or not result.path.exists():
            return Verdict()
        if not (lineage := _stored_stamp(result.path).get("lineage")):
            return Verdict(fault="its record is missing" if isinstance(result, Layout) else "")
        recorded = json.loads(lineage)
        for part, expected in _own_part(result).items():
            if recorded[part] != expected:
                return Verdict(fault=f"its {part} changed")
        needs = [need for need in result.needs if not isinstance(need, Dataset | Download)]
        for need in needs:
            if self.of(need).fault:
                return Verdict(fault="an input is stale")
            if need.path not in self._identities:
                self._identities[need.path] = _identity(need.path)
            if self._identities[need.path] not in (None, recorded["inputs"][need.path.as_posix()]):
                return Verdict(fault="an input was made anew")
        whole = all(self.of(need).current and self._identities[need.path] for need in needs)
        return Verdict(current=whole)


def _own_part(result: Result) -> dict[str, str]:
    """A layout's path says nothing of its settings. Every other path ends in their digest."""
    settings = result.to_json(whole=False) if isinstance(result, Layout) else result.digest
    return {
        "settings": short_hash(settings.encode()),
        "code": fingerprint(f"robustlens.stages.{result.rule}"),
    }


def _measured_inputs(result: Result) -> list[Path]:
    """Not datasets: a model refuses other images than those that it was trained on."""
    raw = RESULTS / "datasets", RESULTS / "downloads"
    return [need.path for need in result.needs if need.path.parent not in raw]


def _identity(path: Path) -> str | None:
    if path.name != RECEIPT:
        lineage = _stored_stamp(path).get("lineage")
        return short_hash(lineage.encode()) if lineage else None
    if not (weights := path.with_name(WEIGHTS)).exists():
        return None
    with weights.open("rb") as file:
        file.seek(-min(WEIGHTS_TAIL, weights.stat().st_size // 2), os.SEEK_END)
        return short_hash(file.read())


def _stored_stamp(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged: the job that reads it will say so."""
    try:
        if path.suffix != ".h5":
            return dict(json.loads(record_path(path).read_bytes())) if path.exists() else {}
        with open_hdf5(path) as file:
            return {name: file.attrs[name] for name in ("lineage", "spec") if name in file.attrs}
    except (RobustlensError, OSError, json.JSONDecodeError):
        return {}

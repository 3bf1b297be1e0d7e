"""Whether a stored result is current, judged from the results alone.

Snakemake judges by modification times and by its own records, and copying a folder loses both. So
each result keeps a lineage: a hash of its spec and code, and the identity of each result it read.
"""

import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.experiments.layouts import Layout
from robustlens.identity.reads import changes_in
from robustlens.pipeline.staleness.revisions import code_key
from robustlens.specs import RESULTS, Dataset, Download, Model, Network, Result, with_upstream
from robustlens.specs.encoding import from_json, short_hash
from robustlens.storage import RECEIPT, WEIGHTS, open_hdf5, read_metadata, read_record
from robustlens.storage.marks import SUFFIXES, damaged_file

WEIGHTS_TAIL = 2**16  # bytes; a weights file ends in late layers, which no two trainings share


def lineage_now(result: Result) -> str:
    """What a job that makes `result` at this moment records."""
    paths = [need.path for need in _identified_needs(result)]
    return _lineage_from(result, [_identity(_stored_stamp, path) for path in paths])


def record_path(target: Path) -> Path:
    """Where a figure or table keeps what its own format has no room for."""
    return target.with_suffix(".json")


def sources_now(target: Layout) -> list[str]:
    """A job knows its layout's inputs by path alone, but each of those holds its whole spec."""
    seen: set[Path] = set()
    inputs = map(from_json, filter(None, (stored_spec(need.path) for need in target.needs)))
    return [result.path.as_posix() for one in inputs for result in with_upstream(one, seen)]


def stored_sources(target: Path) -> list[Path]:
    """All that a figure or table was made from, directly or not."""
    if not (stamp := _stored_stamp(target)):
        raise RobustlensError(
            f"{record_path(target)} is missing or damaged, so what {target} rests on is unknown. "
            "Build that again, or delete it."
        )
    return list(map(Path, stamp.get("rests_on", ())))


def stored_spec(path: Path) -> str | None:
    spec = _stored_stamp(path).get("spec")
    return json.dumps(spec) if isinstance(spec, dict) else spec


class Freshness:
    """Each file is read once, so an instance serves one look at the disk."""

    def __init__(self) -> None:
        self._faults: dict[Path, str] = {}
        self._redated: set[Path] = set()
        self._now = time.time_ns() - 2 * 10**9  # safely before anything that this run writes
        self._stamp = cache(_stored_stamp)
        self._identity = cache(partial(_identity, self._stamp))

    def fault(self, result: Result) -> str:
        """Why `result` is stale. Empty if it is current, or if the disk has too little to tell."""
        if result.path not in self._faults:
            self._faults[result.path] = self._judge(result)
        return self._faults[result.path]

    def redate(self, result: Result) -> None:
        """Make a current result as new as the inputs that it was made from, as it was at first.

        Snakemake's `ancient` would write nothing, but it hides stale jobs: those below a job that
        reruns are never examined, and an ancient input does not pass the rerun on to them.
        """
        if result.path in self._redated:
            return
        self._redated.add(result.path)
        self._bring_back_from_the_future(result)
        for need in result.needs:
            self.redate(need)
        recorded = self._lineage(result)
        if not recorded or self.fault(result) or isinstance(result, Layout):
            return
        known = [
            need.path
            for need in result.needs
            if need.path.exists() and (isinstance(need, Download) or self._identity(need.path))
        ]
        newest = max((path.stat().st_mtime_ns for path in known), default=0)
        # Snakemake dates a job by its output or its benchmark file, whichever is older.
        for path in (result.path, _benchmark_path(result)):
            with suppress(OSError):  # missing, or someone else's and then judged by its age
                if newest > path.stat().st_mtime_ns:
                    os.utime(path, ns=(newest, newest))

    def _bring_back_from_the_future(self, result: Result) -> None:
        """A copy from another time zone would seem newer than any change, and never be rebuilt."""
        others = (*SUFFIXES, ".json") if isinstance(result, Layout) else ()
        for path in (result.path, _benchmark_path(result), *map(result.path.with_suffix, others)):
            with suppress(OSError):
                if path.stat().st_mtime_ns > time.time_ns():
                    os.utime(path, ns=(self._now, self._now))

    def _lineage(self, result: Result) -> dict[str, Any]:
        return dict(json.loads(self._stamp(result.path).get("lineage", "{}")))

    def _judge(self, result: Result) -> str:
        if isinstance(result, Download) or not result.path.exists():
            return ""
        if not (recorded := self._lineage(result)):
            return "its record is missing or damaged" if isinstance(result, Layout) else ""
        for part, expected in _own_part(result).items():
            if recorded[part] != expected:
                return f"its {part} changed"
        stamp = self._stamp(result.path)
        if damaged := damaged_file(result.path, stamp.get("files", {})):
            return f"{damaged.name} is damaged"
        for changed in changes_in(stamp.get("reads", {})):
            return (
                f"its {'factory' if isinstance(result, Network) else 'plug-in'}'s {changed} changed"
            )
        for need in _identified_needs(result):
            if self._is_stale(need):
                return "an input is stale"
            if self._identity_of(need) not in (None, recorded["inputs"][need.path.as_posix()]):
                return "an input was made anew"
        return ""

    def _is_stale(self, result: Result) -> bool:
        if _is_deleted_measurement(result):
            return any(map(self._is_stale, result.needs))
        return bool(self.fault(result))

    def _identity_of(self, result: Result) -> str | None:
        """A deleted store must not hide a new model, so it has the identity that it would get."""
        if not _is_deleted_measurement(result):
            return self._identity(result.path)
        inputs = [self._identity_of(need) for need in _identified_needs(result)]
        return short_hash(_lineage_from(result, inputs).encode()) if all(inputs) else None


def _is_deleted_measurement(result: Result) -> bool:
    return not (isinstance(result, Download | Dataset | Network) or result.path.exists())


def _lineage_from(result: Result, identities: Sequence[str | None]) -> str:
    paths = (need.path.as_posix() for need in _identified_needs(result))
    inputs = dict(zip(paths, identities, strict=True))
    return json.dumps(_own_part(result) | {"inputs": inputs}, sort_keys=True)


def _benchmark_path(result: Result) -> Path:
    name = result.folder.parts[-3:] if isinstance(result, Network) else (result.path.stem,)
    return RESULTS.joinpath("benchmarks", result.rule, *name[:-1], f"{name[-1]}.tsv")


def _own_part(result: Result) -> dict[str, str]:
    """A layout's path says nothing of its settings. Every other path ends in their digest."""
    settings = result.to_json(whole=False) if isinstance(result, Layout) else result.digest
    part = {"settings": short_hash(settings.encode())}
    # A model's digest covers the code that trains it, and a download's its checksum.
    if isinstance(result, Model | Download):
        return part
    return part | {"code": code_key(result)}


def _identified_needs(result: Result) -> list[Result]:
    """A download is known by its name alone, which holds its checksum."""
    return [need for need in result.needs if not isinstance(need, Download)]


def _identity(stamp_of: Callable[[Path], dict[str, Any]], path: Path) -> str | None:
    """A dataset's pixels, a network's weights, or any other result's lineage. None if unknown."""
    if path.name != RECEIPT:
        stamp = stamp_of(path)
        known_by = stamp.get("checksum") or stamp.get("lineage")
        reads = stamp.get("reads") or ""
        return short_hash(f"{known_by}{reads}".encode()) if known_by else None
    try:
        read_metadata(weights := path.with_name(WEIGHTS))
    except RobustlensError:  # Damaged weights are no new model.
        return None
    if known := stamp_of(path).get(
        "identity"
    ):  # A pretrained model's weights lie in its own files.
        return str(known)
    reads = stamp_of(path).get("reads")  # What a factory read may change more than its weights.
    with weights.open("rb") as file:
        file.seek(-min(WEIGHTS_TAIL, weights.stat().st_size // 2), os.SEEK_END)
        return short_hash(file.read() + (b"" if reads is None else repr(reads).encode()))


def _stored_stamp(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged: the job that reads it will say so."""
    try:
        if path.suffix != ".h5":
            return (path.exists() and read_record(record_path(path))) or {}
        with open_hdf5(path) as file:
            names = {"lineage", "spec", "checksum"} & file.attrs.keys()
            reads = json.loads(file.attrs.get("reads", "{}"))
            return {name: file.attrs[name] for name in names} | {"reads": reads}
    except (RobustlensError, OSError):
        return {}

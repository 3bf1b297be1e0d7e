"""Judges whether a stored result is current, from the results alone.

Snakemake judges by modification times and by its own records, and copying a folder loses both. So
each result stores a lineage: hashes of its spec and its code, and the identity of each result that
it read. An identity is a hash that changes when that result is made anew with other contents.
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


def current_lineage(result: Result) -> str:
    """Return the lineage that a job would record if it made `result` at this moment."""
    paths = [need.path for need in _identified_needs(result)]
    return _lineage_from(result, [_identity(_stored_stamp, path) for path in paths])


def record_path(target: Path) -> Path:
    """Return the path of a target's JSON record, which holds what its own format cannot."""
    return target.with_suffix(".json")


def upstream_paths(target: Layout) -> list[str]:
    """Return the paths of all results that a figure or table is made from, directly or not.

    A job knows its layout's inputs by path alone, so their whole specs are read from their files.
    """
    seen: set[Path] = set()
    inputs = map(from_json, filter(None, (stored_spec(need.path) for need in target.needs)))
    return [result.path.as_posix() for spec in inputs for result in with_upstream(spec, seen)]


def recorded_upstream_paths(target: Path) -> list[Path]:
    """Return the paths of all results that a stored figure or table records being made from.

    That includes the results that it rests on only indirectly.
    """
    if not (stamp := _stored_stamp(target)):
        raise RobustlensError(
            f"{record_path(target)} is missing or damaged, so what {target} rests on is unknown. "
            "Build that target again, or delete it."
        )
    return list(map(Path, stamp.get("rests_on", ())))


def stored_spec(path: Path) -> str | None:
    """Return the JSON spec that the result at `path` stores, or None if it cannot be read."""
    spec = _stored_stamp(path).get("spec")
    return json.dumps(spec) if isinstance(spec, dict) else spec


class Freshness:
    """Tells whether stored results are stale, and why.

    An instance reads each file only once, so make a new instance after the results have changed.
    """

    def __init__(self) -> None:
        self._stale_reasons: dict[Path, str] = {}
        self._redated: set[Path] = set()
        self._now = time.time_ns() - 2 * 10**9  # safely before anything that this run writes
        self._stamp = cache(_stored_stamp)
        self._identity = cache(partial(_identity, self._stamp))

    def why_stale(self, result: Result) -> str:
        """Return why `result` is stale, or "" if it is current or too little is stored to tell."""
        if result.path not in self._stale_reasons:
            self._stale_reasons[result.path] = self._find_stale_reason(result)
        return self._stale_reasons[result.path]

    def restore_file_times(self, result: Result) -> None:
        """Date a current result no earlier than its inputs, as it was when it was made.

        The same is done for every result upstream. Marking the inputs as `ancient` would touch no
        file, but would hide stale jobs: Snakemake never examines the jobs downstream of a job that
        reruns, and an ancient input does not pass the rerun on to them.
        """
        if result.path in self._redated:
            return
        self._redated.add(result.path)
        self._reset_future_times(result)
        for need in result.needs:
            self.restore_file_times(need)
        recorded = self._lineage(result)
        if not recorded or self.why_stale(result) or isinstance(result, Layout):
            return
        known_inputs = [
            need.path
            for need in result.needs
            if need.path.exists() and (isinstance(need, Download) or self._identity(need.path))
        ]
        newest = max((path.stat().st_mtime_ns for path in known_inputs), default=0)
        # Snakemake dates a job by its output or its benchmark file, whichever is older.
        for path in (result.path, _benchmark_path(result)):
            with suppress(OSError):  # A file that is missing or another user's is left as it is.
                if newest > path.stat().st_mtime_ns:
                    os.utime(path, ns=(newest, newest))

    def _reset_future_times(self, result: Result) -> None:
        """Reset any of the result's modification times that lie in the future.

        A copy from another time zone would seem newer than any change, and never be rebuilt.
        """
        suffixes = (*SUFFIXES, ".json") if isinstance(result, Layout) else ()
        for path in (result.path, _benchmark_path(result), *map(result.path.with_suffix, suffixes)):
            with suppress(OSError):
                if path.stat().st_mtime_ns > time.time_ns():
                    os.utime(path, ns=(self._now, self._now))

    def _lineage(self, result: Result) -> dict[str, Any]:
        return dict(json.loads(self._stamp(result.path).get("lineage", "{}")))

    def _find_stale_reason(self, result: Result) -> str:
        if isinstance(result, Download) or not result.path.exists():
            return ""
        if not (recorded := self._lineage(result)):
            return "its record is missing or damaged" if isinstance(result, Layout) else ""
        for part, expected in _own_lineage(result).items():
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
        """Return whether an input is stale. A deleted measurement is stale if its inputs are."""
        if _is_deleted_measurement(result):
            return any(map(self._is_stale, result.needs))
        return bool(self.why_stale(result))

    def _identity_of(self, result: Result) -> str | None:
        """Return a result's identity or, for a deleted measurement, the identity it would get.

        Otherwise, deleting a store would hide that its model has been trained anew.
        """
        if not _is_deleted_measurement(result):
            return self._identity(result.path)
        inputs = [self._identity_of(need) for need in _identified_needs(result)]
        return short_hash(_lineage_from(result, inputs).encode()) if all(inputs) else None


def _is_deleted_measurement(result: Result) -> bool:
    return not (isinstance(result, Download | Dataset | Network) or result.path.exists())


def _lineage_from(result: Result, identities: Sequence[str | None]) -> str:
    paths = (need.path.as_posix() for need in _identified_needs(result))
    inputs = dict(zip(paths, identities, strict=True))
    return json.dumps(_own_lineage(result) | {"inputs": inputs}, sort_keys=True)


def _benchmark_path(result: Result) -> Path:
    name = result.folder.parts[-3:] if isinstance(result, Network) else (result.path.stem,)
    return RESULTS.joinpath("benchmarks", result.rule, *name[:-1], f"{name[-1]}.tsv")


def _own_lineage(result: Result) -> dict[str, str]:
    """Return the part of a lineage that does not depend on inputs: the settings and the code.

    A layout's whole spec is hashed, since its path says nothing of its settings. The path of any
    other result ends in the digest of its settings.
    """
    settings = result.to_json(whole=False) if isinstance(result, Layout) else result.digest
    part = {"settings": short_hash(settings.encode())}
    # A model's digest covers the code that trains it, and a download's digest its checksum.
    if isinstance(result, Model | Download):
        return part
    return part | {"code": code_key(result)}


def _identified_needs(result: Result) -> list[Result]:
    """Return the inputs whose identity the lineage records, which are all but the downloads.

    A download is identified by its name alone, which covers its checksum.
    """
    return [need for need in result.needs if not isinstance(need, Download)]


def _identity(stamp_of: Callable[[Path], dict[str, Any]], path: Path) -> str | None:
    """Return a hash that identifies the stored result at `path`, or None if that is unknown.

    The hash is of a dataset's pixels, a network's weights, or any other result's lineage.
    """
    if path.name != RECEIPT:
        stamp = stamp_of(path)
        fingerprint = stamp.get("checksum") or stamp.get("lineage")
        reads = stamp.get("reads") or ""
        return short_hash(f"{fingerprint}{reads}".encode()) if fingerprint else None
    try:
        read_metadata(weights := path.with_name(WEIGHTS))
    except RobustlensError:  # Damaged weights must not be mistaken for a new model.
        return None
    # A pretrained model's weights lie in its own files, so its receipt states an identity.
    if identity := stamp_of(path).get("identity"):
        return str(identity)
    # The files and packages that a factory read can change a network without changing its weights.
    reads = stamp_of(path).get("reads")
    with weights.open("rb") as file:
        file.seek(-min(WEIGHTS_TAIL, weights.stat().st_size // 2), os.SEEK_END)
        return short_hash(file.read() + (b"" if reads is None else repr(reads).encode()))


def _stored_stamp(path: Path) -> dict[str, Any]:
    """Return what a result records about itself, such as its spec and its lineage.

    The dict is empty if the file is missing or damaged. The job that reads the file reports that.
    """
    try:
        if path.suffix != ".h5":
            return (path.exists() and read_record(record_path(path))) or {}
        with open_hdf5(path) as file:
            names = {"lineage", "spec", "checksum"} & file.attrs.keys()
            reads = json.loads(file.attrs.get("reads", "{}"))
            return {name: file.attrs[name] for name in names} | {"reads": reads}
    except (RobustlensError, OSError):
        return {}

"""Stamps a file with its spec and format version, and reads and writes JSON records."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robustlens.errors import RobustlensError
from robustlens.storage.provenance import provenance
from robustlens.storage.writing import write_text
from robustlens.version import __version__

FORMAT_VERSION = 1


def stamp(spec_json: str) -> dict[str, str]:
    """Return the metadata that every result stores: its versions, its spec and its provenance."""
    return {
        "format_version": str(FORMAT_VERSION),
        "package_version": __version__,
        "spec": spec_json,
    } | provenance()


def check_format(path: Path, metadata: Mapping[str, Any]) -> None:
    """Refuse a file that was written in a newer format than this version reads."""
    if int(metadata.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise RobustlensError(
            f"{path} was written by robustlens {metadata.get('package_version')}, in a newer "
            "format than this version reads. Upgrade robustlens."
        )


def write_receipt(path: Path, spec_json: str, **facts: Any) -> None:
    """Write a JSON record of a finished job, which holds its stamp and any further `facts`."""
    record = stamp(spec_json) | {"spec": json.loads(spec_json)} | facts
    write_text(path, json.dumps(record, indent=2))


def read_record(path: Path) -> dict[str, Any] | None:
    """Return a receipt, or a figure's or a table's record, or None if it is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None

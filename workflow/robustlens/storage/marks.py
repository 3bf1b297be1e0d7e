"""Records marks of a figure's or a table's files, by which a later run detects damage to them.

A file's mark is its size, its last bytes and, for a CSV, a hash of its contents.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robustlens.specs.encoding import file_hash

SUFFIXES = (".csv", ".pdf", ".png", ".tex", ".md", ".html")  # the files that a target may have
TAIL_BYTES = 16  # how many of a file's last bytes its mark holds


def marks_of(target: Path) -> dict[str, list[Any]]:
    """Return the mark of each existing file of a figure or a table, by its suffix."""
    files = filter(Path.exists, map(target.with_suffix, SUFFIXES))
    return {file.suffix: _mark_of(file) for file in files}


def damaged_file(target: Path, marks: Mapping[str, list[Any]]) -> Path | None:
    """Return the first file of the target that is damaged, judged by `marks`, or else None.

    A CSV must be exactly as it was written. A picture or a LaTeX file may be edited by hand, but
    not cut short.
    """
    for suffix, (size, ending, contents) in marks.items():
        if (file := target.with_suffix(suffix)).exists():
            current = _mark_of(file)
            if current[2] != contents or (current[0] < size and current[1] != ending):
                return file
        elif suffix == ".html":
            # No rule declares an audit's page, so Snakemake would not notice that it is missing.
            return file
    return None


def _mark_of(file: Path) -> list[Any]:
    content = file.read_bytes()
    return [len(content), content[-TAIL_BYTES:].hex(), file.suffix == ".csv" and file_hash(file)]

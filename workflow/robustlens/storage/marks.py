"""What a figure's or a table's record notes of its files, to know later that they are whole."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from robustlens.specs.encoding import file_hash

SUFFIXES = (".csv", ".pdf", ".png", ".tex", ".md", ".html")  # of the files of a target
ENDING = 16  # bytes


def marks_of(target: Path) -> dict[str, list[Any]]:
    """By which a later run knows that a figure's or a table's files are whole."""
    files = filter(Path.exists, map(target.with_suffix, SUFFIXES))
    return {file.suffix: _mark_of(file) for file in files}


def damaged_file(target: Path, marks: Mapping[str, list[Any]]) -> Path | None:
    """Numbers must be as written. A picture or LaTeX may be edited by hand, but not cut short."""
    for suffix, (size, ending, contents) in marks.items():
        if (file := target.with_suffix(suffix)).exists():
            now = _mark_of(file)
            if now[2] != contents or (now[0] < size and now[1] != ending):
                return file
        elif suffix == ".html":  # No rule declares an audit's page, so nothing else would miss it.
            return file
    return None


def _mark_of(file: Path) -> list[Any]:
    content = file.read_bytes()
    return [len(content), content[-ENDING:].hex(), file.suffix == ".csv" and file_hash(file)]

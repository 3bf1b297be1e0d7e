"""The image files of SPLIT/CLASS/ or CLASS/ folders. Nothing visible is passed over in silence."""

import os
import re
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustlens.datasets.pictures import SUFFIXES
from robustlens.errors import RobustlensError

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "val"
)
LITTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r")
UNREAD_IMAGES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".svg", ".dcm", ".dng", ".cr2", ".nef")


def read(root: Path, test_names: Sequence[str]) -> dict[str, tuple[list[Path], NDArray[Any]]]:
    """Each part's files and class names. The first of `test_names` that exists is the test part."""
    strays: list[Path] = []
    parts = {
        part: _classes(folder, strays) for part, folder in _splits(root, test_names, strays).items()
    }
    if len(parts) == 2 and (odd := sorted(parts["train"].keys() ^ parts["test"].keys())):
        lacking = "test" if odd[0] in parts["train"] else "training"
        raise RobustlensError(
            f"Class '{odd[0]}' is missing from the {lacking} images of {root}. Give both splits "
            "the same classes."
        )
    if strays:
        listed = ", ".join(map(str, strays[:5])) + (", ..." if len(strays) > 5 else "")
        warnings.warn(f"Left out {len(strays)}, being no class's images: {listed}", stacklevel=2)
    return {
        part: (
            [file for files in classes.values() for file in files],
            np.array([name for name, files in classes.items() for _ in files]),
        )
        for part, classes in parts.items()
    }


def _splits(root: Path, test_names: Sequence[str], strays: list[Path]) -> dict[str, Path]:
    """A folder `train` that holds images itself is a class, among cars and ships."""
    entries = _visible(root)
    named = [one for one in entries if one.is_dir() and _split_of(one)]
    if len(named) < 2 and not any(map(_subfolders, named)):
        inner = {_subfolders(one) for one in entries if one.is_dir()}
        if len(inner) == 1 and len(shared := inner.pop()) > 1:
            warnings.warn(
                f"The folders in {root} are taken as classes. If {', '.join(shared[:3])} are the "
                "classes, name the folders above them train and test.",
                stacklevel=1,
            )
        return {"test": root}
    splits = {_split_of(folder): folder for folder in named}
    if len(splits) < len(named):
        listed = ", ".join(folder.name for folder in named)
        raise RobustlensError(f"{root} has one split twice ({listed}). Remove or rename one.")
    test = next((splits[name] for name in test_names if name in splits), None)
    if test is None:
        raise RobustlensError(
            f"{root} has no folder test or val. Add one or, to measure on the training images, "
            f"give {splits['train']}."
        )
    strays += [one for one in entries if one not in named]
    return {"test": test} | ({"train": splits["train"]} if "train" in splits else {})


def _split_of(folder: Path) -> str:
    """`training_set` is a split if it has classes, and `bullet_train` with its images a class."""
    words = re.split(r"[_ -]", folder.name.lower())
    found = [SPLITS[word] for word in words if word in SPLITS]
    return found[0] if len(found) == 1 and (len(words) == 1 or len(_subfolders(folder)) > 1) else ""


def _subfolders(folder: Path) -> tuple[str, ...]:
    return tuple(one.name for one in _visible(folder) if one.is_dir())


def _classes(folder: Path, strays: list[Path]) -> dict[str, list[Path]]:
    classes: dict[str, list[Path]] = {}
    for entry in _visible(folder):
        if not entry.is_dir():
            strays.append(entry)
        elif files := _images(entry, strays):
            classes.setdefault(_composed(entry.name), []).extend(files)
        else:
            raise RobustlensError(f"The class {entry} has no images. Add some, or remove it.")
    if not classes:
        raise RobustlensError(f"{folder} has no class folders. Put each class in one of its own.")
    return classes


def _images(folder: Path, strays: list[Path]) -> list[Path]:
    files = []
    for entry in _visible(folder):
        if entry.is_dir():
            files += _images(entry, strays)
        elif entry.suffix.lower() in UNREAD_IMAGES:
            raise RobustlensError(f"Cannot read {entry}. Convert it to PNG or JPEG.")
        else:
            (files if entry.suffix.lower() in SUFFIXES else strays).append(entry)
    return files


def _visible(folder: Path) -> list[Path]:
    entries = (one for one in folder.iterdir() if one.name.lower() not in LITTER)
    visible = (one for one in entries if not one.name.startswith("."))
    return sorted(visible, key=lambda one: _composed(one.name))


def _composed(name: str) -> str:
    """macOS stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))

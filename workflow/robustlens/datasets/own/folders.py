"""The image files of SPLIT/CLASS/, CLASS/SPLIT/ or CLASS/ folders. None is left out in silence."""

import os
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustlens.datasets.own.pictures import SUFFIXES
from robustlens.errors import RobustlensError

SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "val"
)
LITTER = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r")
UNREAD_IMAGES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".svg", ".dcm", ".dng", ".cr2", ".nef")


def read(
    root: Path, test_names: Sequence[str], known_classes: Collection[str]
) -> dict[str, tuple[list[Path], NDArray[Any]]]:
    """Each part's files and class names. The first of `test_names` that exists is the test part."""
    strays: list[Path] = []
    splits = _splits(_unwrapped(root, strays), known_classes, strays)
    test = next((name for name in (*test_names, "") if name in splits), None)
    if test is None:
        raise RobustlensError(
            f"{root} has no folder test or val. Add one or, to measure on the training images, "
            "give their folder."
        )
    chosen = {"test": test} | ({"train": "train"} if "train" in splits else {})
    parts = {part: _files_of(splits[split](), strays) for part, split in chosen.items()}
    if len(parts) == 2 and (odd := sorted(parts["train"].keys() ^ parts["test"].keys())):
        lacking = "test" if odd[0] in parts["train"] else "training"
        raise RobustlensError(
            f"Class '{odd[0]}' is missing from the {lacking} images of {root}. Give both splits "
            "the same classes."
        )
    if strays:
        listed = ", ".join(map(str, sorted(strays)[:5])) + (", ..." if len(strays) > 5 else "")
        warnings.warn(f"Left out {len(strays)}, being no class's images: {listed}", stacklevel=2)
    return {
        part: (
            [file for files in classes.values() for file in files],
            np.array([name for name, files in classes.items() for _ in files]),
        )
        for part, classes in parts.items()
    }


def _splits(
    root: Path, known_classes: Collection[str], strays: list[Path]
) -> dict[str, Callable[[], list[tuple[str, Path]]]]:
    """For each split, a way to list its classes and their folders. "" stands for no split.

    A folder `train` that holds images itself is a class, among cars and ships.
    """
    entries = _visible(root)
    folders = [one for one in entries if one.is_dir()]
    named = [one for one in folders if _split_of(one)]
    if len(named) > 1 or any(map(_subfolders, named)):
        strays += [one for one in entries if one not in named]
        return {
            split: partial(_classes, folder, strays) for split, folder in _by_split(named).items()
        }
    inner = {folder.name: _subfolders(folder) for folder in folders}
    if inner and all(
        names and {*map(str.lower, names)} <= SPLITS.keys() for names in inner.values()
    ):
        strays += [one for one in entries if one not in folders]
        strays += [one for folder in folders for one in _visible(folder) if not one.is_dir()]
        found: dict[str, list[tuple[str, Path]]] = {}
        for name, names in inner.items():
            for split, folder in _by_split([root / name / one for one in names]).items():
                found.setdefault(split, []).append((name, folder))
        return {split: classes.copy for split, classes in found.items()}
    shared = set.intersection(*map(set, inner.values())) if len(inner) > 1 else ()
    if len(shared) > 1 and not set(map(_composed, inner)) <= set(known_classes):
        raise RobustlensError(
            f"The classes of {root} may be {', '.join(list(inner)[:3])}, or the folders within "
            f"them ({', '.join(sorted(shared)[:3])}). List the former under `classes`, or name "
            "them train and test, or give one of them as the path."
        )
    return {"": partial(_classes, root, strays)}


def _by_split(folders: list[Path]) -> dict[str, Path]:
    splits = {_split_of(folder): folder for folder in folders}
    if len(splits) < len(folders):
        listed = ", ".join(folder.name for folder in folders)
        raise RobustlensError(
            f"{folders[0].parent} has one split twice ({listed}). Remove or rename one."
        )
    return splits


def _unwrapped(folder: Path, strays: list[Path]) -> Path:
    """Unpacking an archive often leaves all of its folders inside one more."""
    entries = _visible(folder)
    only = [one for one in entries if one.is_dir()]
    if len(only) != 1 or not _subfolders(only[0]):
        return folder
    if only[0].name != folder.name and only[0].name.lower() in SPLITS:
        return folder
    strays += [one for one in entries if one not in only]
    return _unwrapped(only[0], strays)


def _split_of(folder: Path) -> str:
    """`training_set` is a split if it has classes, and `bullet_train` with its images a class."""
    words = re.split(r"[_ -]|(?=set$)", folder.name.lower())
    found = [SPLITS[word] for word in words if word in SPLITS]
    if len(found) != 1:
        return ""
    return found[0] if len(words) == 1 or len(_subfolders(_unwrapped(folder, []))) > 1 else ""


def _subfolders(folder: Path) -> tuple[str, ...]:
    return tuple(one.name for one in _visible(folder) if one.is_dir())


def _classes(folder: Path, strays: list[Path]) -> list[tuple[str, Path]]:
    entries = _visible(_unwrapped(folder, strays))
    strays += [one for one in entries if not one.is_dir()]
    if not (classes := [(one.name, one) for one in entries if one.is_dir()]):
        raise RobustlensError(f"{folder} has no class folders. Put each class in one of its own.")
    return classes


def _files_of(classes: list[tuple[str, Path]], strays: list[Path]) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for name, folder in classes:
        if not (files := _images(folder, strays)):
            raise RobustlensError(f"The class {folder} has no images. Add some, or remove it.")
        found.setdefault(_composed(name), []).extend(files)
    return found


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

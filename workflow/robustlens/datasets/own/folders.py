"""Lists the image files in folders that are laid out as SPLIT/CLASS/, CLASS/SPLIT/ or CLASS/.

No image is left out silently. Files that are not images of any class are collected as `strays`, and
reported in a warning.
"""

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
SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx", "__pycache__", "@eadir", "icon\r")
UNSUPPORTED_SUFFIXES = (
    ".heic",
    ".heif",
    ".avif",
    ".jp2",
    ".jxl",
    ".svg",
    ".dcm",
    ".dng",
    ".cr2",
    ".nef",
)


def read(
    root: Path, test_names: Sequence[str], known_classes: Collection[str]
) -> dict[str, tuple[list[Path], NDArray[Any]]]:
    """Return the image files of the "test" and "train" parts, and the class name of each file.

    The test part is the first split of `test_names` that exists, or all images if there are no
    splits. The training part may be absent.
    """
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
        warnings.warn(
            f"Left out {len(strays)} that are not images of a class: {listed}", stacklevel=2
        )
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
    """Detect the layout, and return for each split a function that lists its class folders.

    The key "" stands for a layout without splits. A lone folder `train` that directly holds images
    is a class (the vehicle, beside cars and ships), and not a split.
    """
    entries = _visible(root)
    folders = [entry for entry in entries if entry.is_dir()]
    split_folders = [folder for folder in folders if _split_of(folder)]
    if len(split_folders) > 1 or any(map(_subfolders, split_folders)):
        strays += [entry for entry in entries if entry not in split_folders]
        return {
            split: partial(_classes, folder, strays)
            for split, folder in _by_split(split_folders).items()
        }
    inner = {folder.name: _subfolders(folder) for folder in folders}
    if inner and all(
        names and {*map(str.lower, names)} <= SPLITS.keys() for names in inner.values()
    ):
        strays += [entry for entry in entries if entry not in folders]
        strays += [entry for folder in folders for entry in _visible(folder) if not entry.is_dir()]
        classes_by_split: dict[str, list[tuple[str, Path]]] = {}
        for name, names in inner.items():
            for split, folder in _by_split([root / name / child for child in names]).items():
                classes_by_split.setdefault(split, []).append((name, folder))
        return {split: classes.copy for split, classes in classes_by_split.items()}
    shared = set.intersection(*map(set, inner.values())) if len(inner) > 1 else ()
    if len(shared) > 1 and not set(map(_composed, inner)) <= set(known_classes):
        raise RobustlensError(
            f"The classes of {root} may be {', '.join(list(inner)[:3])}, or the folders within "
            f"them ({', '.join(sorted(shared)[:3])}). List the outer ones under `classes`, or name "
            "them train and test, or give one of them as the path."
        )
    return {"": partial(_classes, root, strays)}


def _by_split(folders: list[Path]) -> dict[str, Path]:
    """Return the folders keyed by the split that each one names. No split may occur twice."""
    splits = {_split_of(folder): folder for folder in folders}
    if len(splits) < len(folders):
        listed = ", ".join(folder.name for folder in folders)
        raise RobustlensError(
            f"{folders[0].parent} has one split twice ({listed}). Remove or rename one."
        )
    return splits


def _unwrapped(folder: Path, strays: list[Path]) -> Path:
    """Descend through wrapper folders, which hold just one folder that has subfolders itself.

    Unpacking an archive often leaves all of its folders inside such a wrapper.
    """
    entries = _visible(folder)
    children = [entry for entry in entries if entry.is_dir()]
    if len(children) != 1 or not _subfolders(children[0]):
        return folder
    if children[0].name != folder.name and children[0].name.lower() in SPLITS:
        return folder
    strays += [entry for entry in entries if entry not in children]
    return _unwrapped(children[0], strays)


def _split_of(folder: Path) -> str:
    """Return the split that a folder's name stands for, or "" if it is not a split.

    A name of several words counts only if the folder holds class folders. So `training_set` is a
    split, while `bullet_train`, which holds images, is a class.
    """
    words = re.split(r"[_ -]|(?=set$)", folder.name.lower())
    splits = [SPLITS[word] for word in words if word in SPLITS]
    if len(splits) != 1:
        return ""
    return splits[0] if len(words) == 1 or len(_subfolders(_unwrapped(folder, []))) > 1 else ""


def _subfolders(folder: Path) -> tuple[str, ...]:
    return tuple(entry.name for entry in _visible(folder) if entry.is_dir())


def _classes(folder: Path, strays: list[Path]) -> list[tuple[str, Path]]:
    """Return the name and path of each class folder in `folder`."""
    entries = _visible(_unwrapped(folder, strays))
    strays += [entry for entry in entries if not entry.is_dir()]
    if not (classes := [(entry.name, entry) for entry in entries if entry.is_dir()]):
        raise RobustlensError(f"{folder} has no class folders. Put each class in one of its own.")
    return classes


def _files_of(classes: list[tuple[str, Path]], strays: list[Path]) -> dict[str, list[Path]]:
    """Return the image files of each class, by its name."""
    files_by_class: dict[str, list[Path]] = {}
    for name, folder in classes:
        if not (files := _images(folder, strays)):
            raise RobustlensError(f"The class {folder} has no images. Add some, or remove it.")
        files_by_class.setdefault(_composed(name), []).extend(files)
    return files_by_class


def _images(folder: Path, strays: list[Path]) -> list[Path]:
    """Return the image files at any depth below `folder`, and add other files to `strays`."""
    files = []
    for entry in _visible(folder):
        if entry.is_dir():
            files += _images(entry, strays)
        elif entry.suffix.lower() in UNSUPPORTED_SUFFIXES:
            raise RobustlensError(f"Cannot read {entry}. Convert it to PNG or JPEG.")
        else:
            (files if entry.suffix.lower() in SUFFIXES else strays).append(entry)
    return files


def _visible(folder: Path) -> list[Path]:
    """Return a folder's entries sorted by name, without hidden files and system files."""
    entries = (entry for entry in folder.iterdir() if entry.name.lower() not in SYSTEM_FILES)
    visible = (entry for entry in entries if not entry.name.startswith("."))
    return sorted(visible, key=lambda entry: _composed(entry.name))


def _composed(name: str) -> str:
    """Return the name in Unicode's composed form, as macOS stores accents apart from letters."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))

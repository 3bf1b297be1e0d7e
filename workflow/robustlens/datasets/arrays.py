"""Images and labels in an .npz file, under the names that Keras or MedMNIST give them."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustlens.datasets.folders import SPLITS
from robustlens.datasets.pictures import to_rgb
from robustlens.errors import RobustlensError

ROLES = dict.fromkeys(("x", "images", "pixels", "data"), "images") | dict.fromkeys(
    ("y", "labels", "targets"), "labels"
)
Array = NDArray[Any]


def read(path: Path, test_names: Sequence[str]) -> dict[str, tuple[NDArray[np.uint8], Array]]:
    """Each part's pixels, and its labels as numbers or as names."""
    try:
        with path.open("rb") as opened, np.lib.npyio.NpzFile(opened, allow_pickle=False) as file:
            names = list(file)
            found = {place: file[name] for name in names if (place := _place(name))}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise RobustlensError(
            f"Cannot read {path} ({error}). Save plain arrays with numpy.savez."
        ) from error
    whole = {split for split, _ in found if {(split, "images"), (split, "labels")} <= found.keys()}
    test = next((split for split in (*test_names, "") if split in whole), None)
    if test is None:
        raise RobustlensError(
            f"{path} holds {', '.join(names) or 'nothing'}. Name its arrays images and labels, or "
            "x_train, y_train, x_test and y_test."
        )
    parts = {}
    for part, split in ({"test": test} | ({"train": "train"} if "train" in whole else {})).items():
        pixels = _pixels(found[split, "images"], path)
        parts[part] = pixels, _labels(found[split, "labels"], len(pixels), path)
    return parts


def _place(name: str) -> tuple[str, str] | None:
    """The split and the role, in either order: x_train, val_images, or only labels."""
    words = re.split(r"[_/ -]", name.lower())
    splits, roles = ([known[word] for word in words if word in known] for known in (SPLITS, ROLES))
    if len(roles) == 1 and len(splits) == len(words) - 1 <= 1:
        return "".join(splits), roles[0]
    return None


def _pixels(images: Array, path: Path) -> NDArray[np.uint8]:
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim == 4 and images.shape[3] not in (1, 3, 4):
        images = images.transpose(0, 2, 3, 1)
    shaped = images.ndim == 4 and images.shape[3] in (1, 3, 4) and images.size
    if not shaped or images.dtype.kind not in "uif":
        raise RobustlensError(
            f"The images of {path} must be numbers (N, H, W), (N, H, W, C) or (N, C, H, W), with "
            "1, 3 or 4 channels."
        )
    pixels = images if images.dtype == np.uint8 else _to_bytes(images, path)
    if pixels.shape[3] == 4:
        return np.stack([np.asarray(to_rgb(Image.fromarray(image))) for image in pixels])
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:3], 3)))


def _to_bytes(images: Array, path: Path) -> NDArray[np.uint8]:
    low, high = images.min(), images.max()
    on_unit_scale = images.dtype.kind == "f" and high <= 1
    levels = images.astype(np.float32) * (255 if on_unit_scale else 1)
    rounded: Array = levels.round()
    exact = np.abs(levels - rounded).max() < 0.1  # float16 is no closer
    if not (low >= 0 and high <= 255 and (exact or on_unit_scale)):
        raise RobustlensError(
            f"The images of {path} range over [{low:.3g}, {high:.3g}]. Save them in [0, 1] or as "
            "whole numbers up to 255, and give any standardisation as the model's mean and std."
        )
    if not exact:
        warnings.warn(f"The images of {path} are rounded to 8 bits.", stacklevel=2)
    return rounded.astype(np.uint8)


def _labels(labels: Array, count: int, path: Path) -> Array:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.shape == (count,) and labels.dtype.kind == "U":
        return np.asarray(labels)
    numeric = labels.shape == (count,) and labels.dtype.kind in "buif"
    if not (numeric and ((labels >= 0) & (labels % 1 == 0)).all()):
        raise RobustlensError(
            f"{path} has {count} images, and labels of shape {labels.shape}. Give each image one "
            "class: a name, or a whole number from 0."
        )
    return labels.astype(np.int64)

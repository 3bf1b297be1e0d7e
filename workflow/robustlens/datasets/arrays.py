"""Images and labels in an .npz file, under the names that Keras or MedMNIST give them."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustlens.datasets.folders import SPLITS
from robustlens.datasets.images import Pixels
from robustlens.datasets.pictures import scaled, to_rgb, white_of_16_bits
from robustlens.errors import RobustlensError
from robustlens.runtime.labels import class_indices

ROLES = dict.fromkeys(("x", "images", "pixels", "data"), "images") | dict.fromkeys(
    ("y", "labels", "targets"), "labels"
)
Array = NDArray[Any]
OVERSHOOT = 1e-5  # of the range, as resizing leaves it
DIMMEST_WHITE = 32  # Below this, values may well run from 0 to 16, as scikit-learn's digits do.


def read(path: Path, test_names: Sequence[str]) -> dict[str, tuple[Pixels, Array]]:
    """Each part's pixels, and its labels as numbers or as names."""
    try:
        with path.open("rb") as opened, np.lib.npyio.NpzFile(opened, allow_pickle=False) as file:
            names = list(file)
            named = {name: file[name] for name in names if _place(name)}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise RobustlensError(
            f"Cannot read {path} ({error}). Save plain arrays with numpy.savez."
        ) from error
    found = {place: named[name] for name in named if (place := _place(name))}
    for first, second in combinations(named, 2):
        if _place(first) == _place(second) and not np.array_equal(named[first], named[second]):
            raise RobustlensError(
                f"{path} holds both {first} and {second}, which differ. Keep the one that you mean."
            )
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


def _pixels(images: Array, path: Path) -> Pixels:
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim == 4 and images.shape[3] not in (1, 3, 4):
        images = images.transpose(0, 2, 3, 1)
    shaped = images.ndim == 4 and images.shape[3] in (1, 3, 4) and images.size
    if not shaped or images.dtype.kind not in "buif":
        raise RobustlensError(
            f"The images of {path} must be numbers (N, H, W), (N, H, W, C) or (N, C, H, W), with "
            "1, 3 or 4 channels."
        )
    pixels = scaled(images, _white(images, path))
    if pixels.shape[3] == 4 and pixels.dtype == np.uint8:
        return np.stack([np.asarray(to_rgb(Image.fromarray(image))) for image in pixels])
    if pixels.shape[3] == 4:
        pixels = 1 - pixels[..., 3:] * (1 - pixels[..., :3])  # on white, as `to_rgb` lays it
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:3], 3)))


def _white(images: Array, path: Path) -> int:
    """The value that stands for full brightness."""
    low, high = float(images.min()), float(images.max())
    if low >= -OVERSHOOT and high <= 1 + OVERSHOOT:
        return 1
    if images.dtype == np.uint8 or (low >= 0 and DIMMEST_WHITE <= high <= 255 * (1 + OVERSHOOT)):
        return 255
    if images.dtype == np.uint16 and high > 255:
        return white_of_16_bits(int(high), path)
    raise RobustlensError(
        f"The images of {path} range over [{low:.3g}, {high:.3g}], so their scale is unclear. Save "
        "them in [0, 1] or as bytes, and give any standardisation as the model's mean and std."
    )


def _labels(labels: Array, count: int, path: Path) -> Array:
    if labels.dtype.kind in "SU" and labels.shape in ((count,), (count, 1)):
        return np.char.decode(labels.ravel()) if labels.dtype.kind == "S" else labels.ravel()
    try:
        return class_indices(labels, count)
    except RobustlensError as error:
        raise RobustlensError(
            f"{path} has {count} images, and labels of shape {labels.shape}. Give each image one "
            "class: a name, or a whole number from 0."
        ) from error

"""Reads images and labels from an .npz file whose arrays are named as in Keras or MedMNIST."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image

from robustlens.datasets.own.folders import SPLITS
from robustlens.datasets.own.npz import StoredArray, opened
from robustlens.datasets.own.pictures import scaled, to_rgb, white_of_16_bits
from robustlens.datasets.pixels import Array, LazyPixels, Rows, are_equal, chunks
from robustlens.errors import RobustlensError
from robustlens.runtime.reading.labels import class_indices

ROLES = dict.fromkeys(("x", "image", "images", "pixels", "data"), "images") | dict.fromkeys(
    ("y", "label", "labels", "targets"), "labels"
)
OVERSHOOT = 1e-5  # the share of their range by which resized values may exceed it
# Unless they are bytes, values count as running to 255 only if the largest reaches this. Smaller
# values may well run from 0 to 16, as scikit-learn's digits do.
DIMMEST_WHITE = 32


def read(path: Path, test_names: Sequence[str]) -> dict[str, tuple[LazyPixels, Array]]:
    """Return the pixels and labels of the "test" part, and of the "train" part if there is one.

    The test part is the first split of `test_names` that has both images and labels, or else the
    arrays whose names give no split. Labels are class indices or class names.
    """
    with opened(path) as archive:
        names = {member.removesuffix(".npy"): member for member in archive.namelist()}
    named = {name: StoredArray(path, member) for name, member in names.items() if _key_of(name)}
    named = {name: array for name, array in named.items() if array.shape}
    arrays = {key: named[name] for name in named if (key := _key_of(name))}
    for first, second in combinations(named, 2):
        if _key_of(first) == _key_of(second) and not are_equal(
            named[first].rows, named[second].rows
        ):
            raise RobustlensError(
                f"{path} holds both {first} and {second}, which differ. Keep the one that you mean."
            )
    complete = {
        split for split, _ in arrays if {(split, "images"), (split, "labels")} <= arrays.keys()
    }
    test = next((split for split in (*test_names, "") if split in complete), None)
    if test is None:
        raise RobustlensError(
            f"{path} holds {', '.join(names) or 'nothing'}. Name its arrays images and labels, or "
            "x_train, y_train, x_test and y_test."
        )
    parts = {}
    for part, split in (
        {"test": test} | ({"train": "train"} if "train" in complete else {})
    ).items():
        pixels = _StoredImages(arrays[split, "images"], path).pixels
        parts[part] = pixels, _labels(arrays[split, "labels"].whole, len(pixels), path)
    return parts


def _key_of(name: str) -> tuple[str, str] | None:
    """Parse an array's name into its split and its role, or return None if it is not such a name.

    The two words may come in either order, as in x_train and val_images. A name may also give only
    the role, as `labels` does, and then the split is "".
    """
    words = re.split(r"[_/ -]", name.lower())
    splits, roles = ([known[word] for word in words if word in known] for known in (SPLITS, ROLES))
    if len(roles) == 1 and len(splits) == len(words) - 1 <= 1:
        return "".join(splits), roles[0]
    return None


class _StoredImages:
    """Reads an array of any layout and value range as RGB images (N, H, W, 3)."""

    def __init__(self, array: StoredArray, path: Path) -> None:
        self._values, self._path = array.rows, path
        empty = _channels_last(np.empty((0, *array.shape[1:]), array.dtype))
        shaped = empty.ndim == 4 and empty.shape[3] in (1, 3, 4) and all(array.shape)
        if not shaped or array.dtype.kind not in "buif":
            raise RobustlensError(
                f"The images of {path} must be numbers (N, H, W), (N, H, W, C) or (N, C, H, W), "
                "with 1, 3 or 4 channels."
            )
        self._dtype, self._shape = array.dtype, (*empty.shape[1:3], 3)

    @property
    def pixels(self) -> LazyPixels:
        return LazyPixels(self._read, self._values.rows, self._shape, self._values.files)

    def _read(self, rows: Rows) -> Array:
        pixels = scaled(_channels_last(self._values[rows]), *self._scale)
        if pixels.shape[3] == 4 and pixels.dtype == np.uint8:
            return np.stack([np.asarray(to_rgb(Image.fromarray(image))) for image in pixels])
        if pixels.shape[3] == 4:
            pixels = 1 - pixels[..., 3:] * (1 - pixels[..., :3])  # over white, as in `to_rgb`
        return np.array(np.broadcast_to(pixels, (len(pixels), *self._shape)), order="C")

    @cached_property
    def _scale(self) -> tuple[int, bool]:
        """Return the value of white, and whether bytes can hold all of the images exactly."""
        extremes = np.array([(chunk.min(), chunk.max()) for chunk in chunks(self._values)], float)
        white = _white(extremes.min(), extremes.max(), self._dtype, self._path)
        return white, self._dtype == np.uint8 or all(
            scaled(chunk, white).dtype == np.uint8 for chunk in chunks(self._values)
        )


def _channels_last(images: Array) -> Array:
    images = images[..., None] if images.ndim == 3 else images
    has_channels_first = images.ndim == 4 and images.shape[3] not in (1, 3, 4)
    return images.transpose(0, 2, 3, 1) if has_channels_first else images


def _white(low: float, high: float, dtype: np.dtype, path: Path) -> int:
    """Infer the value that stands for full brightness from the range of the pixels."""
    if low >= -OVERSHOOT and high <= 1 + OVERSHOOT:
        return 1
    if dtype == np.uint8 or (low >= 0 and DIMMEST_WHITE <= high <= 255 * (1 + OVERSHOOT)):
        return 255
    if dtype == np.uint16 and high > 255:
        return white_of_16_bits(int(high), path)
    raise RobustlensError(
        f"The images of {path} range over [{low:.3g}, {high:.3g}], so their scale is unclear. Save "
        "them in [0, 1] or as bytes, and give any standardisation as the model's mean and std."
    )


def _labels(labels: Array, count: int, path: Path) -> Array:
    """Return a class name or a class index for each of `count` images."""
    if labels.dtype.kind in "SU" and labels.shape in ((count,), (count, 1)):
        return np.char.decode(labels.ravel()) if labels.dtype.kind == "S" else labels.ravel()
    try:
        return class_indices(labels, count)
    except RobustlensError as error:
        raise RobustlensError(
            f"{path} has {count} images, and labels of shape {labels.shape}. Give each image one "
            "class: a name, or a whole number from 0."
        ) from error

"""Reads MNIST (LeCun, Cortes and Burges) from its four IDX files."""

from collections.abc import Mapping

import numpy as np

from robustlens.datasets.images import Contents, Split
from robustlens.errors import RobustlensError

IMAGE_HEADER, LABEL_HEADER = 16, 8  # bytes


def parse(files: Mapping[str, bytes], size: int = 28) -> Contents:
    """Return both splits, with the grey channel repeated to make RGB images."""
    train, test = (_split(files, name, size) for name in ("train", "t10k"))
    return Contents(train, test, tuple("0123456789"), mirror=False)


def _split(files: Mapping[str, bytes], name: str, side: int) -> Split:
    grey = np.frombuffer(files[f"{name}-images-idx3-ubyte.gz"][IMAGE_HEADER:], np.uint8)
    labels = np.frombuffer(files[f"{name}-labels-idx1-ubyte.gz"][LABEL_HEADER:], np.uint8)
    if not len(labels) or len(grey) != len(labels) * side**2 or labels.max() > 9:
        raise RobustlensError(f"MNIST's {name} files are cut short or damaged. Replace them.")
    return grey.reshape(-1, side, side, 1).repeat(3, 3), labels.astype(np.int64)

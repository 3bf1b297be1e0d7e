"""Reads SVHN's cropped digits (Netzer et al. 2011), without the "extra" split."""

import io
import zlib
from collections.abc import Mapping

import numpy as np
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from robustlens.datasets.images import Contents, Split
from robustlens.errors import RobustlensError


def parse(files: Mapping[str, bytes], size: int = 32) -> Contents:
    """Return both splits from the two .mat files. The images are 32 x 32, whatever `size` is."""
    train, test = (_split(name, files[name]) for name in ("train_32x32.mat", "test_32x32.mat"))
    return Contents(train, test, tuple("0123456789"), mirror=False)


def _split(name: str, content: bytes) -> Split:
    try:
        arrays = loadmat(io.BytesIO(content))
        pixels, labels = arrays["X"].transpose(3, 0, 1, 2), arrays["y"][:, 0]
    except (MatReadError, OSError, ValueError, LookupError, zlib.error) as error:
        raise RobustlensError(
            f"{name} is cut short, or is not SVHN's file of cropped digits. Replace it."
        ) from error
    return np.ascontiguousarray(pixels), labels.astype(np.int64) % 10  # the digit 0 is labelled 10

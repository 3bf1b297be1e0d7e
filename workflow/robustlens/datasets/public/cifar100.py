"""Reads CIFAR-100 (Krizhevsky 2009) with its fine labels, from its binary version."""

from collections.abc import Mapping

import numpy as np

from robustlens.datasets.images import Contents, Split
from robustlens.errors import RobustlensError

RECORD_BYTES = 2 + 3 * 32 * 32  # a coarse and a fine label, then the red, green and blue planes
COARSE, FINE = 20, 100  # numbers of classes


def parse(files: Mapping[str, bytes], size: int = 32) -> Contents:
    """Return both splits from the archive's files. The images are 32 x 32, whatever `size` is."""
    classes = tuple(files.get("fine_label_names.txt", b"").decode().split())
    if len(classes) != FINE:
        raise _damaged("fine_label_names.txt")
    return Contents(_split(files, "train.bin"), _split(files, "test.bin"), classes)


def _split(files: Mapping[str, bytes], name: str) -> Split:
    if not (content := files.get(name)) or len(content) % RECORD_BYTES:
        raise _damaged(name)
    records = np.frombuffer(content, np.uint8).reshape(-1, RECORD_BYTES)
    if records[:, 0].max() >= COARSE or records[:, 1].max() >= FINE:
        raise _damaged(name)
    pixels = records[:, 2:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return np.ascontiguousarray(pixels), records[:, 1].astype(np.int64)


def _damaged(name: str) -> RobustlensError:
    return RobustlensError(
        f"CIFAR-100's {name} is missing, cut short or not in the binary format. "
        "Put a whole cifar-100-binary.tar.gz in data_dir."
    )

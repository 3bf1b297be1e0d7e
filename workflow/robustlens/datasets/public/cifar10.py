"""Reads CIFAR-10 (Krizhevsky 2009) from its binary version, which needs no unpickling."""

from collections.abc import Mapping

import numpy as np

from robustlens.datasets.images import Contents, Split
from robustlens.errors import RobustlensError

CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
RECORD_BYTES = 1 + 3 * 32 * 32  # a label, then the red, green and blue planes


def parse(files: Mapping[str, bytes], size: int = 32) -> Contents:
    """Return both splits from the archive's files. The images are 32 x 32, whatever `size` is."""
    train = _split(files, [f"data_batch_{number}.bin" for number in range(1, 6)])
    return Contents(train, _split(files, ["test_batch.bin"]), CLASSES)


def _split(files: Mapping[str, bytes], names: list[str]) -> Split:
    for name in names:
        content = files.get(name)
        if not content or len(content) % RECORD_BYTES or max(content[::RECORD_BYTES]) > 9:
            raise RobustlensError(
                f"CIFAR-10's {name} is missing, cut short or not in the binary format. "
                "Put a whole cifar-10-binary.tar.gz in data_dir."
            )
    joined = b"".join(files[name] for name in names)
    records = np.frombuffer(joined, np.uint8).reshape(-1, RECORD_BYTES)
    pixels = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return np.ascontiguousarray(pixels), records[:, 0].astype(np.int64)

"""Reads CIFAR-10-C and CIFAR-100-C (Hendrycks and Dietterich 2019) from their unpacked folders."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustlens.datasets.images import Split
from robustlens.errors import RobustlensError
from robustlens.specs.encoding import DIGEST_LENGTH

# The folders hold four more corruptions, which are meant for validation. RobustBench omits them.
CORRUPTIONS = (
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur"),
    *("motion_blur", "zoom_blur", "snow", "frost", "fog"),
    *("brightness", "contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
SEVERITIES = 1, 2, 3, 4, 5
REMEDY = (
    "Give the unpacked folder of CIFAR-10-C (https://zenodo.org/records/2535967) or CIFAR-100-C "
    "(https://zenodo.org/records/3555552)."
)


class CorruptedImages:
    """Reads a test set under each corruption and at each severity.

    Each corruption has a file, which holds the test set once for each severity. `count` keeps only
    the first images of the test set.
    """

    def __init__(self, folder: str | Path, count: int | None = None) -> None:
        folder = Path(folder).expanduser()
        labels = _open(folder / "labels.npy")
        self._files = [_open(folder / f"{name}.npy") for name in CORRUPTIONS]
        self._test_size, left_over = divmod(len(labels), len(SEVERITIES))
        for name, pixels in zip(CORRUPTIONS, self._files, strict=True):
            is_rgb = pixels.dtype == np.uint8 and pixels.shape[3:] == (3,)
            if left_over or not (is_rgb and self._test_size and len(pixels) == len(labels)):
                raise RobustlensError(
                    f"{folder / name}.npy holds {pixels.dtype} {pixels.shape}, and not 8-bit RGB "
                    f"images at five severities for {len(labels):,} labels. {REMEDY}"
                )
        if count is not None and count < 1:
            raise RobustlensError(f"count must be at least 1, not {count}.")
        self._labels, self.count = (
            labels.astype(np.int64),
            min(count or self._test_size, self._test_size),
        )
        self.classes = int(labels.max()) + 1

    def __len__(self) -> int:
        return len(CORRUPTIONS) * len(SEVERITIES) * self.count

    def cells(self) -> Iterator[Split]:
        """Yield the pixels and labels for each corruption in turn, at each severity in turn."""
        for pixels in self._files:
            for start in range(0, len(pixels), self._test_size):
                rows = slice(start, start + self.count)
                yield np.array(pixels[rows]), self._labels[rows]

    def checksum(self) -> str:
        """Return a hash of the images and labels that `cells` yields."""
        checksum = hashlib.sha256()
        for pixels, labels in self.cells():
            checksum.update(pixels[:].tobytes() + labels.tobytes())
        return checksum.hexdigest()[:DIGEST_LENGTH]


def _open(path: Path) -> NDArray[Any]:
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except (OSError, ValueError, EOFError) as error:
        raise RobustlensError(f"Cannot read {path} ({error}). {REMEDY}") from error

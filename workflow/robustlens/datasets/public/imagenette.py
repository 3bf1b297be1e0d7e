"""Reads Imagenette and Imagewoof (fast.ai), which have ten ImageNet classes each.

The `val` split serves as the test set.
"""

from collections.abc import Mapping

import numpy as np

from robustlens.datasets.images import Contents, Split
from robustlens.datasets.own.pictures import Size, central_square, decode, shape_of
from robustlens.errors import RobustlensError

MARGIN = 255 / 224  # the short side is resized to 255 pixels, and the central 224 are tested


def parse(files: Mapping[str, bytes], size: Size) -> Contents:
    """Decode both splits from the archive's files, with test images of the given `size`.

    Training images are larger by `MARGIN`, to leave room for random crops. If `size` is a model's
    own `Cropping`, both splits use that cropping and there is no margin.
    """
    train_classes, test_classes = (
        sorted({name.split("/")[1] for name in files if name.startswith(f"{split}/")})
        for split in ("train", "val")
    )
    if unshared := sorted(set(train_classes) ^ set(test_classes)):
        raise RobustlensError(
            f"Class {unshared[0]} is in only one of train and val. Use a whole copy of the dataset."
        )
    with_margin = round(size * MARGIN) if isinstance(size, int) else size

    def split(folder: str, crop_size: Size) -> Split:
        names = [name for name in files if name.startswith(f"{folder}/")]
        sides = zip(shape_of(with_margin), shape_of(crop_size), strict=True)
        down, across = (slice((side - part) // 2, (side + part) // 2) for side, part in sides)
        pixels = [
            central_square(decode(name, files[name]), with_margin)[down, across] for name in names
        ]
        labels = [train_classes.index(name.split("/")[1]) for name in names]
        return np.stack(pixels), np.array(labels, np.int64)

    return Contents(split("train", with_margin), split("val", size), tuple(train_classes))

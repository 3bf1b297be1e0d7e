"""Imagenette and Imagewoof (fast.ai): ten ImageNet classes each. `val` serves as the test set."""

from collections.abc import Mapping

import numpy as np

from robustlens.datasets.images import Contents, Split
from robustlens.datasets.own.pictures import Size, central_square, decode, shape_of
from robustlens.errors import RobustlensError

MARGIN = 255 / 224  # the short side is resized to 255 pixels, and the central 224 are tested


def parse(files: Mapping[str, bytes], size: Size) -> Contents:
    """Training images keep the margin, for random crops to draw from, unless a model crops."""
    train_classes, test_classes = (
        sorted({name.split("/")[1] for name in files if name.startswith(f"{split}/")})
        for split in ("train", "val")
    )
    if odd := sorted(set(train_classes) ^ set(test_classes)):
        raise RobustlensError(
            f"Class {odd[0]} is in only one of train and val. Use a whole copy of the dataset."
        )
    whole = round(size * MARGIN) if isinstance(size, int) else size

    def split(folder: str, kept: Size) -> Split:
        names = [name for name in files if name.startswith(f"{folder}/")]
        sides = zip(shape_of(whole), shape_of(kept), strict=True)
        down, across = (slice((side - part) // 2, (side + part) // 2) for side, part in sides)
        pixels = [central_square(decode(one, files[one]), whole)[down, across] for one in names]
        labels = [train_classes.index(name.split("/")[1]) for name in names]
        return np.stack(pixels), np.array(labels, np.int64)

    return Contents(split("train", whole), split("val", size), tuple(train_classes))

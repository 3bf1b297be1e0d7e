"""Converts labels from their common formats to one class index for each image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustlens.errors import RobustlensError


def class_indices(labels: Any, images: int) -> NDArray[np.int64]:
    """Return one class index for each image, and refuse labels that cannot be read that way.

    `labels` may be whole numbers of any type, a column of whole numbers, or one-hot rows. `images`
    is the number of images.
    """
    is_tensor = hasattr(labels, "detach")
    values = np.asarray(labels.detach().cpu().double() if is_tensor else labels)
    if values.dtype.kind not in "biuf":
        raise RobustlensError("Labels must be class indices, not names.")
    shape = values.shape
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)
    if values.shape != (images,):
        raise RobustlensError(
            f"Labels must be one class index per image: got {shape} for {images} images."
        )
    if len(invalid := values[~((values >= 0) & (values == values.round()) & (values < 2**24))]):
        raise RobustlensError(
            f"Labels must be one class index per image, a whole number from 0: got {invalid[0]:g}."
        )
    return values.astype(np.int64)

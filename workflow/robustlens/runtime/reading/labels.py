"""Labels in the forms that people keep them in, as one class index for each image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustlens.errors import RobustlensError


def class_indices(labels: Any, images: int) -> NDArray[np.int64]:
    """From whole numbers of any type, a column of them, or one-hot rows."""
    is_tensor = hasattr(labels, "detach")
    found = np.asarray(labels.detach().cpu().double() if is_tensor else labels)
    if found.dtype.kind not in "biuf":
        raise RobustlensError("Labels must be class indices, not names.")
    shape = found.shape
    if found.ndim == 2 and found.shape[1] == 1:
        found = found[:, 0]
    elif found.ndim == 2 and np.isin(found, (0, 1)).all() and (found.sum(1) == 1).all():
        found = found.argmax(1)
    if found.shape != (images,):
        raise RobustlensError(
            f"Labels must be one class index per image: got {shape} for {images} images."
        )
    if len(odd := found[~((found >= 0) & (found == found.round()) & (found < 2**24))]):
        raise RobustlensError(
            f"Labels must be one class index per image, a whole number from 0: got {odd[0]:g}."
        )
    return found.astype(np.int64)

"""Tests a model's predictions under common corruptions."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from robustlens.datasets.batching import ImageSource, LabelledImages
from robustlens.datasets.public.corruptions import CORRUPTIONS, SEVERITIES, CorruptedImages
from robustlens.errors import RobustlensError
from robustlens.evaluation.accuracy import outcomes
from robustlens.runtime.reading.classifier import count_classes
from robustlens.runtime.reading.inputs import check_takes


def correct_under_corruptions(
    model: nn.Module, images: CorruptedImages, advance: Callable[[int], object]
) -> NDArray[np.bool_]:
    """Return whether each image is classified correctly, as (corruptions, severities, N).

    `advance` reports progress: it gets the number of images after each corruption and severity.
    """
    cells: list[NDArray[np.bool_]] = []
    for pixels, labels in images.cells():
        source = ImageSource(LabelledImages(pixels, torch.from_numpy(labels), ()))
        if not cells:
            check_takes(model, source.first(), "The model")
            if (outputs := count_classes(model, source.first())) != images.classes:
                raise RobustlensError(
                    f"The corrupted images have {images.classes} classes, but the model has "
                    f"{outputs}. Give the folder of the dataset that it was trained on."
                )
        cells.append(outcomes(model, source, None)["clean_prediction"] == labels)
        advance(len(labels))
    return np.reshape(cells, (len(CORRUPTIONS), len(SEVERITIES), -1))

"""A model's answers under common corruptions."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from robustlens.datasets.batching import ImageSource, LabelledImages
from robustlens.datasets.corruptions import CorruptedImages
from robustlens.errors import RobustlensError
from robustlens.evaluation.accuracy import outcomes
from robustlens.runtime.classifier import count_classes
from robustlens.runtime.inputs import check_takes


def corrupted_cells(model: nn.Module, images: CorruptedImages) -> Iterator[NDArray[np.bool_]]:
    """For each corruption and severity, whether each answer is right."""
    for cell, (pixels, labels) in enumerate(images.cells()):
        source = ImageSource(LabelledImages(torch.from_numpy(pixels), torch.from_numpy(labels), ()))
        if not cell:
            check_takes(model, source.first(), "The model")
            if (outputs := count_classes(model, source.first())) != images.classes:
                raise RobustlensError(
                    f"The corrupted images have {images.classes} classes, but the model has "
                    f"{outputs}. Give the folder of the dataset that it was trained on."
                )
        yield outcomes(model, source, None)["clean_prediction"] == labels

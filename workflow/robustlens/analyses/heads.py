"""A model with another end: a linear probe, or only the logits of a dataset's classes."""

from typing import Any

import torch
from torch import nn

from robustlens.analyses.loading import check_classes
from robustlens.analyses.results import analysing
from robustlens.datasets.batching import ImageSource, LabelledImages
from robustlens.errors import RobustlensError
from robustlens.evaluation.probing import fit_probe
from robustlens.models.heads import Probed, Restricted
from robustlens.runtime.classifier import classifying


def probe(
    encoder: nn.Module, images: Any, labels: Any = None, *, progress: bool | None = None
) -> nn.Module:
    """A classifier: the encoder, which is shared and left as it is, and a fitted linear head.

    A pretrained classifier's own head is replaced. The layers keep their names.
    """
    source = ImageSource(images, labels)
    with analysing("Probing", len(source), encoder, 0, progress) as bar:
        head = fit_probe(encoder, source, bar.update)
    return Probed(encoder, **head)


def restrict(model: nn.Module, images: LabelledImages) -> tuple[nn.Module, LabelledImages]:
    """The model with only the logits of the images' classes, and the images labelled to match.

    The classes are those of the whole dataset, also where `count` has left one without images.
    """
    if not isinstance(images, LabelledImages):
        raise RobustlensError("restrict needs images from robustlens.load_images.")
    check_classes(model, source := ImageSource(images), images)
    outputs = torch.tensor(images.present) if images.present else images.labels.unique()
    with classifying(model, source.first(), [0]) as task:
        restricted = Restricted(model, outputs, task.reader)
    names = tuple(images.classes[output] for output in outputs.tolist() if images.classes)
    return restricted, LabelledImages(
        images.stored, torch.searchsorted(outputs, images.labels), names
    )

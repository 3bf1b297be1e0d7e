"""Gives a model another head: a linear probe, a zero-shot head, or a subset of its logits."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from robustlens.analyses.image_loading import check_classes
from robustlens.analyses.results import analysing
from robustlens.datasets.batching import ImageSource, LabelledImages
from robustlens.errors import RobustlensError
from robustlens.evaluation.probing import fit_probe
from robustlens.models import PROMPT
from robustlens.models.heads.wrappers import Probed, Restricted, ZeroShot
from robustlens.models.heads.zero_shot import zero_shot_head
from robustlens.models.loading import hub
from robustlens.models.loading.origins import origin_of
from robustlens.runtime.reading.classifier import classifying
from robustlens.runtime.reading.traits import traits_of


def probe(
    encoder: nn.Module, images: Any, labels: Any = None, *, progress: bool | None = None
) -> nn.Module:
    """Fit a linear head to the encoder's features, and return the two as a classifier.

    The classifier shares the encoder, which is left unchanged. If you pass a pretrained classifier,
    the new head takes the place of its own. The layers keep their names.
    """
    source = ImageSource(images, labels)
    with analysing("Probing", len(source), encoder, 0, progress) as bar:
        head = fit_probe(encoder, source, bar.update)
    return Probed(encoder, **head)


def zero_shot(
    model: nn.Module, classes: Sequence[str], prompts: str | Sequence[str] = PROMPT
) -> nn.Module:
    """Make a zero-shot classifier from a CLIP or SigLIP model that `load_model` returned.

    The model's text tower embeds the names in `classes`, with each name in place of {} in each of
    the `prompts`. The classifier shares the image tower, so it includes any fine-tuning that you
    have done. The layers keep their names.
    """
    origin = origin_of(model) if isinstance(model, nn.Module) else None
    if not (origin and hub.is_pretrained(origin.location) and traits_of(model).is_encoder):
        raise RobustlensError(
            "zero_shot needs a CLIP or SigLIP as load_model gives it, from hf://OWNER/NAME or from "
            "a folder."
        )
    names = [classes] if isinstance(classes, str) else [str(name) for name in classes]
    head = zero_shot_head(
        origin.location, names, [prompts] if isinstance(prompts, str) else prompts
    )
    return ZeroShot(model, head["weight"], head["bias"], names)


def restrict(model: nn.Module, images: LabelledImages) -> tuple[nn.Module, LabelledImages]:
    """Return the model with only the logits of the images' classes, and the images relabelled.

    The new labels index the remaining logits. All classes of the dataset remain, even a class of
    which `load_images` took no image because of its `count`.
    """
    if not isinstance(images, LabelledImages):
        raise RobustlensError("restrict needs images from robustlens.load_images.")
    check_classes(model, source := ImageSource(images), images)
    outputs = torch.tensor(images.present) if images.present else images.labels.unique()
    with classifying(model, source.first(), [0]) as task:
        restricted = Restricted(model, outputs, task.reader)
    names = tuple(images.classes[output] for output in outputs.tolist() if images.classes)
    return restricted, LabelledImages(
        images.stored, torch.searchsorted(outputs, images.labels), names, ids=images.ids
    )

"""Visualises blends of an image's robust and non-robust channels by feature inversion."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from robustlens.bottleneck.inversion import invert
from robustlens.bottleneck.split import Split
from robustlens.evaluation.stored import clean_and_attacked
from robustlens.pipeline.stages.networks import load_network
from robustlens.runtime.hardware.devices import best_device
from robustlens.runtime.modes import constant_weights
from robustlens.runtime.reading.classifier import classifying
from robustlens.specs import Distillation, Inversion
from robustlens.storage import create_hdf5, open_hdf5


@dataclass(frozen=True)
class Example:
    """An `Example` is one image to show, with its attack and whether the attack succeeded."""

    attack: int  # index into the spec's `attacked`
    row: int
    fooled: bool


def run(spec: Inversion) -> None:
    """Store a sheet of tiles: each example, clean and attacked, and the inversion of each blend."""
    model, device = spec.clean.evaluation.model, best_device()
    network = load_network(model)
    split, examples = Split.at(network, spec.clean.layer), _choose_examples(spec)
    images_and_masks = [
        _image_and_mask(source, example.row)
        for example in examples
        for source in (spec.clean, spec.attacked[example.attack])
    ]
    images, masks = (torch.cat(part).to(device) for part in zip(*images_and_masks, strict=True))
    with classifying(network, images[:1], [0]), constant_weights(network):
        features, logits = split.run(images)
        weights = [torch.where(masks, *blend) for blend in spec.blends]
        targets = (features[:, None] * torch.stack(weights, 1)[..., None, None]).flatten(0, 1)
        inverted = invert(split.body, targets, images.shape[-1], spec.steps)
        predictions = split.head(images.repeat_interleave(len(spec.blends), 0))(targets).argmax(1)

    def sheet(of_images: Tensor, of_targets: Tensor) -> Tensor:
        """Arrange values as (examples, clean or attacked, the image and then each blend, ...)."""
        tiles = torch.cat([of_images[:, None], of_targets.unflatten(0, (len(images), -1))], 1)
        return torch.unflatten(tiles, 0, (-1, 2)).cpu()

    empty = ~targets.flatten(1).any(1)
    rows = [example.row for example in examples]
    with create_hdf5(spec.path, spec.to_json()) as file, open_hdf5(spec.clean.path) as clean:
        file["tiles"] = sheet(images, inverted).movedim(3, -1).numpy()
        file["prediction"] = sheet(logits.argmax(1), predictions).numpy()
        file["empty"] = sheet(empty.new_zeros(len(images)), empty).numpy()
        file.update(ids=clean["ids"][:][rows], labels=clean["labels"][:][rows])
        file["attack"] = [example.attack for example in examples]
        file["fooled"] = [example.fooled for example in examples]


def _choose_examples(spec: Inversion) -> list[Example]:
    """Choose for each attack the first unused image on which it fools the model.

    With `spec.failures`, each attack also gets an image on which it fails.
    """
    examples: list[Example] = []
    for attack, source in enumerate(spec.attacked):
        with open_hdf5(source.path) as file:
            labels = file["labels"][:]
            correct, survived = (
                file["clean_prediction"][:] == labels,
                file["prediction"][:] == labels,
            )
        groups = [np.flatnonzero(correct & ~survived), np.flatnonzero(correct & survived)]
        groups = [group for group in groups if len(group)] or [np.arange(len(labels))]
        for group in groups[: 2 if spec.failures else 1]:
            unused = np.setdiff1d(group, [example.row for example in examples])
            row = int(unused[0] if len(unused) else group[0])
            examples.append(Example(attack, row, not survived[row]))
    return examples


def _image_and_mask(source: Distillation, row: int) -> tuple[Tensor, Tensor]:
    evaluation, rows = source.evaluation, slice(row, row + 1)
    _, image = clean_and_attacked(evaluation.path, evaluation.model.dataset.path, rows)
    with open_hdf5(source.path) as file:
        return image, torch.from_numpy(file["masks/true_label/robust"][rows])

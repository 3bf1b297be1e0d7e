"""Per-image predictions, losses and distortions, clean and under attack, in float32.

This is the one loop behind `robustlens.evaluate`, the commands, the stage and validation.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Generator, Tensor, nn

from robustlens.attacks.base import Attack
from robustlens.datasets.batching import ImageSource
from robustlens.errors import RobustlensError
from robustlens.models.factories import is_from_factory
from robustlens.models.streamlining import is_ours
from robustlens.runtime.classifier import classifying
from robustlens.runtime.modes import seed_global_state

# The same on every device, since an attack's random draws depend on the batches.
BATCH_PIXELS = 256 * 32 * 32
SEED_STRIDE = 2_654_435_761  # spreads seeds over the 32 bits that torch's CPU generator reads

Columns = dict[str, NDArray[Any]]  # one row per image


def usual_batch_size(source: ImageSource) -> int:
    return max(BATCH_PIXELS // source.first().shape[2:].numel(), 32)


def seeded_batches(
    source: ImageSource, seed: int, batch_size: int | None, start: int = 0
) -> Iterator[tuple[Tensor, Tensor, int]]:
    """Images and labels from `start` on. Each batch has its own seed, so work can resume at any."""
    size = usual_batch_size(source) if batch_size is None else batch_size
    for images, labels in source.labelled_batches(size, start):
        yield images, labels, (start + seed * SEED_STRIDE) % 2**32
        start += size


def evaluate_batches(
    network: nn.Module,
    source: ImageSource,
    attacks: Sequence[Attack | None],
    seed: int = 0,
    batch_size: int | None = None,
    start: int = 0,
    until_fooled: bool = False,
    with_answers: bool = True,
) -> Iterator[list[Columns]]:
    """For each batch from image `start` on, the columns of each attack. None is no attack.

    Unless `with_answers`, only the attacked images are wanted, and the network may be an encoder.
    """
    for images, labels, batch_seed in seeded_batches(source, seed, batch_size, start):
        if not with_answers:
            yield [_displaced(network, images, labels, one, batch_seed) for one in attacks if one]
            continue
        with classifying(network, images, labels) as task:
            batch = _in_one_layout(network, task.images), task.labels
            # A random model is judged on draws of its own, which no attack has seen.
            seed_global_state(Generator().manual_seed(batch_seed + 1), task.images.device)
            found = [
                _measure(network, *batch, one, Generator().manual_seed(batch_seed), until_fooled)
                for one in attacks
            ]
        for columns in found:
            if "images" in columns:  # A network may have taken one channel of three equal ones.
                columns["images"] = columns["images"].expand(-1, -1, -1, images.shape[1])
        yield [{name: column.cpu().numpy() for name, column in one.items()} for one in found]


def outcomes(network: nn.Module, source: ImageSource, attack: Attack | None) -> Columns:
    """The columns of all images, without the adversarial images themselves."""
    batches = [without_images(one) for (one,) in evaluate_batches(network, source, [attack])]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def without_images(columns: Columns) -> Columns:
    return {name: column for name, column in columns.items() if name != "images"}


def _in_one_layout(network: nn.Module, images: Tensor) -> Tensor:
    """Rounding depends on the layout. Any other network may fail on this one, and keeps its own."""
    if is_ours(network) or is_from_factory(network):
        return images.contiguous(memory_format=torch.channels_last)
    return images


def _measure(
    network: nn.Module,
    images: Tensor,
    labels: Tensor,
    attack: Attack | None,
    generator: Generator,
    until_fooled: bool,
) -> dict[str, Tensor]:
    columns = {"labels": labels} | _predict(network, images, labels, "clean")
    if attack:
        adversarial = attack(network, images, labels, generator, until_fooled=until_fooled)
        columns |= _predict(network, adversarial, labels, "adversarial")
        columns |= _changes(images, adversarial)
    if not all(column.isfinite().all() for column in columns.values()):
        raise RobustlensError("The network's outputs are not finite. Check its weights.")
    return columns


def _displaced(
    network: nn.Module, images: Tensor, labels: Tensor, attack: Attack, seed: int
) -> Columns:
    inputs = _in_one_layout(network, images)
    adversarial = attack(network, inputs, labels, Generator().manual_seed(seed))
    columns = {"labels": labels} | _changes(images, adversarial)
    return {name: column.cpu().numpy() for name, column in columns.items()}


def _changes(images: Tensor, adversarial: Tensor) -> dict[str, Tensor]:
    change = (adversarial - images).flatten(1)
    return {
        "linf": change.abs().amax(1),
        "l2": change.norm(dim=1),
        "rms": change.square().mean(1).sqrt(),
        "images": adversarial.permute(0, 2, 3, 1),  # Rounding would undo part of the attack.
    }


@torch.no_grad()
def _predict(network: nn.Module, images: Tensor, labels: Tensor, kind: str) -> dict[str, Tensor]:
    logits = network(images.clone())  # its first layer may work in place
    return {
        f"{kind}_prediction": logits.argmax(1),
        f"{kind}_loss": F.cross_entropy(logits, labels, reduction="none"),
    }

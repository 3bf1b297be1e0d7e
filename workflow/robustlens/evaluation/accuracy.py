"""Measures per-image predictions, losses and distortions, clean and under attack, in float32.

`robustlens.evaluate`, the commands, the stage and validation all share this one loop.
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
from robustlens.evaluation.pools import Pool, pools_for
from robustlens.models.fast_copies.choosing import FastCopies
from robustlens.models.fast_copies.streamlining import is_ours
from robustlens.models.loading.factories import is_from_factory
from robustlens.runtime.hardware.devices import on_host
from robustlens.runtime.modes import seed_global_state

Columns = dict[str, NDArray[Any]]  # one row per image


def evaluate_batches(
    network: nn.Module,
    source: ImageSource,
    attacks: Sequence[Attack | None],
    seed: int = 0,
    batch_size: int | None = None,
    start: int = 0,
    until_fooled: bool = False,
    with_predictions: bool = True,
) -> Iterator[list[Columns]]:
    """Yield each attack's columns, batch by batch from image `start` on. None means no attack.

    If `with_predictions` is false, nothing is predicted and only the attacked images are wanted, so
    the network may be an encoder. With `until_fooled`, an attack may stop on an image once it is
    misclassified.
    """
    fast_copies = FastCopies(network, batch_size)
    for pool in pools_for(network, source, seed, batch_size, start):
        if with_predictions:
            results = _classifier_columns(fast_copies, pool, attacks, until_fooled)
        else:
            results = [
                _embedding_attack_columns(fast_copies, pool, attack) for attack in attacks if attack
            ]
        arrays = [on_host(columns) for columns in results]
        if not all(np.isfinite(column).all() for table in arrays for column in table.values()):
            raise RobustlensError("The network's outputs are not finite. Check its weights.")
        for rows in pool.batches:
            yield [{name: column[rows] for name, column in table.items()} for table in arrays]


def outcomes(network: nn.Module, source: ImageSource, attack: Attack | None) -> Columns:
    """Return the columns of all images under one attack, without the adversarial images."""
    batches = [
        without_images(columns) for (columns,) in evaluate_batches(network, source, [attack])
    ]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def without_images(columns: Columns) -> Columns:
    """Return the columns without the adversarial images."""
    return {name: column for name, column in columns.items() if name != "images"}


def _in_one_layout(network: nn.Module, images: Tensor) -> Tensor:
    """Make the images channels-last for our networks and for networks built by a factory.

    Rounding depends on the memory layout, so the layout is fixed. Any other network may fail on
    channels-last images, and gets them as they are.
    """
    if is_ours(network) or is_from_factory(network):
        return images.contiguous(memory_format=torch.channels_last)
    return images


def _classifier_columns(
    fast_copies: FastCopies, pool: Pool, attacks: Sequence[Attack | None], until_fooled: bool
) -> list[dict[str, Tensor]]:
    """Run each attack on a pool, and return each attack's predictions, losses and distortions."""
    network = fast_copies.model
    with fast_copies.classifying(pool.images, pool.labels) as task:
        images, labels = _in_one_layout(network, task.images), task.labels
        inputs_by_attack: list[dict[str, Tensor]] = []
        for attack in attacks:
            inputs_by_attack.append({"clean": images})
            if attack and attack.needs_labels:
                adversarial = attack.checked(
                    fast_copies, images, labels, pool.generators(), until_fooled
                )
                inputs_by_attack[-1]["adversarial"] = adversarial
            elif attack:
                inputs_by_attack[-1]["adversarial"] = attack.on_embedding(
                    fast_copies, images, pool.generators()
                )
        predictions: list[list[dict[str, Tensor]]] = [[] for _ in attacks]
        for rows, seed in zip(pool.batches, pool.seeds, strict=True):
            # A randomised model is judged on fresh random draws, which no attack has seen.
            seed_global_state(Generator().manual_seed(seed + 1), images.device)
            for batch_predictions, inputs in zip(predictions, inputs_by_attack, strict=True):
                batch_predictions.append({})
                for kind, kind_images in inputs.items():
                    batch_predictions[-1] |= _predict(
                        network, kind_images[rows], labels[rows], kind
                    )
    results = []
    for batches, inputs in zip(predictions, inputs_by_attack, strict=True):
        columns = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
        if "adversarial" in inputs:
            columns |= _changes(images, inputs["adversarial"])
            # A network for grey images may have been given one of three equal channels.
            columns["images"] = columns["images"].expand(-1, -1, -1, pool.images.shape[1])
        results.append({"labels": labels} | columns)
    return results


def _embedding_attack_columns(
    fast_copies: FastCopies, pool: Pool, attack: Attack
) -> dict[str, Tensor]:
    """Attack the embeddings of a pool, and return the attacked images and their distortions."""
    images = _in_one_layout(fast_copies.model, pool.images)
    adversarial = attack.on_embedding(fast_copies, images, pool.generators())
    precision = torch.promote_types(images.dtype, torch.float32)
    return {"labels": pool.labels} | _changes(images, adversarial.to(images.device, precision))


def _changes(images: Tensor, adversarial: Tensor) -> dict[str, Tensor]:
    """Return the size of each image's perturbation, and the adversarial images (N, H, W, C)."""
    change = (adversarial - images).flatten(1)
    return {
        "linf": change.abs().amax(1),
        "l2": change.norm(dim=1),
        "rms": change.square().mean(1).sqrt(),
        "images": adversarial.permute(0, 2, 3, 1),  # 8-bit pixels would undo part of the attack.
    }


@torch.no_grad()
def _predict(network: nn.Module, images: Tensor, labels: Tensor, kind: str) -> dict[str, Tensor]:
    logits = network(images.clone())  # The first layer may work in place.
    return {
        f"{kind}_prediction": logits.argmax(1),
        f"{kind}_loss": F.cross_entropy(logits, labels, reduction="none"),
    }

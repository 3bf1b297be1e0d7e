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
    with_answers: bool = True,
) -> Iterator[list[Columns]]:
    """For each batch from image `start` on, the columns of each attack. None is no attack.

    Unless `with_answers`, only the attacked images are wanted, and the network may be an encoder.
    """
    forms = FastCopies(network, batch_size)
    for pool in pools_for(network, source, seed, batch_size, start):
        if with_answers:
            found = _measured(forms, pool, attacks, until_fooled)
        else:
            found = [_displaced(forms, pool, attack) for attack in attacks if attack]
        arrays = [on_host(columns) for columns in found]
        if not all(np.isfinite(column).all() for each in arrays for column in each.values()):
            raise RobustlensError("The network's outputs are not finite. Check its weights.")
        for rows in pool.batches:
            yield [{name: column[rows] for name, column in each.items()} for each in arrays]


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


def _measured(
    forms: FastCopies, pool: Pool, attacks: Sequence[Attack | None], until_fooled: bool
) -> list[dict[str, Tensor]]:
    network = forms.model
    with forms.classifying(pool.images, pool.labels) as task:
        images, labels = _in_one_layout(network, task.images), task.labels
        kinds: list[dict[str, Tensor]] = []
        for attack in attacks:
            kinds.append({"clean": images})
            if attack and attack.needs_labels:
                found = attack.checked(forms, images, labels, pool.generators(), until_fooled)
                kinds[-1]["adversarial"] = found
            elif attack:
                kinds[-1]["adversarial"] = attack.on_embedding(forms, images, pool.generators())
        answers: list[list[dict[str, Tensor]]] = [[] for _ in attacks]
        for rows, seed in zip(pool.batches, pool.seeds, strict=True):
            # A random model is judged on draws of its own, which no attack has seen.
            seed_global_state(Generator().manual_seed(seed + 1), images.device)
            for own, inputs in zip(answers, kinds, strict=True):
                own.append({})
                for kind, each in inputs.items():
                    own[-1] |= _predict(network, each[rows], labels[rows], kind)
    results = []
    for batches, inputs in zip(answers, kinds, strict=True):
        columns = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
        if "adversarial" in inputs:
            columns |= _changes(images, inputs["adversarial"])
            # A network may have taken one channel of three equal ones.
            columns["images"] = columns["images"].expand(-1, -1, -1, pool.images.shape[1])
        results.append({"labels": labels} | columns)
    return results


def _displaced(forms: FastCopies, pool: Pool, attack: Attack) -> dict[str, Tensor]:
    images = _in_one_layout(forms.model, pool.images)
    adversarial = attack.on_embedding(forms, images, pool.generators())
    precision = torch.promote_types(images.dtype, torch.float32)
    return {"labels": pool.labels} | _changes(images, adversarial.to(images.device, precision))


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

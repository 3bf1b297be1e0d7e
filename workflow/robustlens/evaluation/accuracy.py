"""Per-image predictions, losses and distortions, clean and under attack, in float32."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Generator, Tensor, nn

from robustlens.attacks.base import Attack
from robustlens.checks import classifying
from robustlens.datasets.images import Images
from robustlens.errors import RobustlensError
from robustlens.runtime import device_of, to_float_images

# The same on every device, since Snow draws one set of streaks for each batch.
BATCH_PIXELS = 256 * 32 * 32

Columns = dict[str, NDArray[Any]]  # one row per image


def batches_of(data: Images) -> list[slice]:
    count, height, width, _ = data.pixels.shape
    size = max(BATCH_PIXELS // (height * width), 32)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def evaluate(network: nn.Module, data: Images, attack: Attack | None) -> Columns:
    batches = [evaluate_batch(network, data, rows, attack) for rows in batches_of(data)]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def evaluate_batch(
    network: nn.Module, data: Images, rows: slice, attack: Attack | None, keep_images: bool = False
) -> Columns:
    """Each batch has a seed of its own, so an evaluation can resume at any of them."""
    device = device_of(network, torch.device("cpu"))
    images = to_float_images(torch.from_numpy(data.pixels[rows]).to(device))
    labels = torch.from_numpy(data.labels[rows]).to(device)
    with classifying(network, images, labels):
        columns = measure(
            network, images, labels, attack, torch.Generator().manual_seed(rows.start)
        )
    if not keep_images:
        columns.pop("images", None)
    return {name: column.cpu().numpy() for name, column in columns.items()}


def measure(
    network: nn.Module, images: Tensor, labels: Tensor, attack: Attack | None, generator: Generator
) -> dict[str, Tensor]:
    """Of a network that is `classifying`."""
    columns = _predict(network, images, labels, "clean")
    if attack:
        adversarial = attack(network, images, labels, generator)
        change = (adversarial - images).flatten(1)
        columns |= _predict(network, adversarial, labels, "adversarial")
        columns |= {"linf": change.abs().amax(1), "l2": change.norm(dim=1)}
        columns["rms"] = change.square().mean(1).sqrt()
        columns["images"] = adversarial.permute(0, 2, 3, 1)  # rounding would undo part of it
    if not all(column.isfinite().all() for column in columns.values()):
        raise RobustlensError("The network's outputs are not finite. Check its weights.")
    return columns


@torch.no_grad()
def _predict(network: nn.Module, images: Tensor, labels: Tensor, kind: str) -> dict[str, Tensor]:
    logits = network(images.clone())  # its first layer may work in place
    return {
        f"{kind}_prediction": logits.argmax(1),
        f"{kind}_loss": F.cross_entropy(logits, labels, reduction="none"),
    }

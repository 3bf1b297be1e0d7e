"""Per-image predictions and losses, clean and under attack, in float32."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from robustlens.attacks.base import Attack
from robustlens.datasets.images import Images
from robustlens.errors import RobustlensError
from robustlens.runtime import device_of, measuring, to_float_images

# The same on every device, since Snow draws one set of streaks for each batch.
BATCH_PIXELS = 256 * 32 * 32


def evaluate(
    network: nn.Module,
    data: Images,
    attack: Attack | None,
    on_batch: Callable[[slice, Tensor], None] | None = None,
) -> dict[str, NDArray[np.generic]]:
    """Columns of one value per image. `on_batch` receives the rows and their attacked images."""
    device = device_of(network, torch.device("cpu"))
    generator = torch.Generator().manual_seed(0)
    count, height, width, _ = data.pixels.shape
    batch_size = max(BATCH_PIXELS // (height * width), 32)
    batches = []
    with measuring(network):
        for start in range(0, count, batch_size):
            rows = slice(start, min(start + batch_size, count))
            images = to_float_images(torch.from_numpy(data.pixels[rows]).to(device))
            labels = torch.from_numpy(data.labels[rows]).to(device)
            columns = _predict(network, images, labels, "clean")
            if attack:
                adversarial = attack(network, images, labels, generator)
                change = (adversarial - images).flatten(1)
                columns |= _predict(network, adversarial, labels, "adversarial")
                columns |= {"linf": change.abs().amax(1), "l2": change.norm(dim=1)}
                if on_batch:
                    on_batch(rows, adversarial)
            batches.append(columns)
    outcome = {name: torch.cat([batch[name] for batch in batches]).cpu() for name in batches[0]}
    if not all(column.isfinite().all() for column in outcome.values()):
        raise RobustlensError("The network's outputs are not finite. Check its weights.")
    return {name: column.numpy() for name, column in outcome.items()}


@torch.no_grad()
def _predict(network: nn.Module, images: Tensor, labels: Tensor, kind: str) -> dict[str, Tensor]:
    logits = network(images)
    return {
        f"{kind}_prediction": logits.argmax(1),
        f"{kind}_loss": F.cross_entropy(logits, labels, reduction="none"),
    }

"""A network's accuracy between two epochs, clean and under the attacks that it trains against."""

import math
from collections.abc import Sequence

import numpy as np
from torch import nn

from robustlens.attacks.base import Attack
from robustlens.datasets.batching import ImageSource
from robustlens.datasets.images import Images
from robustlens.errors import UnmeasurableError
from robustlens.evaluation.accuracy import outcomes


def validated(network: nn.Module, images: Images, attacks: Sequence[Attack]) -> dict[str, float]:
    """Under several attacks, each image's worst case counts. What cannot be measured is NaN."""
    source = ImageSource.of(images)
    try:
        found = [outcomes(network, source, attack) for attack in attacks]
        found = found or [outcomes(network, source, None)]
    except UnmeasurableError:
        unknown = {"adversarial_val_loss": math.nan, "adversarial_val_accuracy": math.nan}
        return validated(network, images, ()) | unknown
    row = {}
    for kind in ("clean", "adversarial") if attacks else ("clean",):
        is_right = np.all([one[f"{kind}_prediction"] == images.labels for one in found], axis=0)
        row[f"{kind}_val_loss"] = float(np.max([one[f"{kind}_loss"] for one in found], 0).mean())
        row[f"{kind}_val_accuracy"] = 100 * float(is_right.mean())
    return row


def held_out_accuracy(network: nn.Module, images: Images, attacks: Sequence[Attack]) -> float:
    """An epoch that cannot be measured is never the best."""
    row = validated(network, images, attacks)
    return float(np.nan_to_num(row.get("adversarial_val_accuracy", row["clean_val_accuracy"])))

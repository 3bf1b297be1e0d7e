"""Measures a network's accuracy between epochs, and detects catastrophic overfitting."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from torch import nn

from robustlens.attacks import make
from robustlens.attacks.base import Attack
from robustlens.attacks.threats.norm_balls import L2, Fgsm, Linf
from robustlens.datasets.batching import ImageSource
from robustlens.errors import UnmeasurableError
from robustlens.evaluation.accuracy import outcomes
from robustlens.training.objectives import Parts

MULTI_STEP = "multi_step_accuracy"  # a column of metrics.csv
MULTI_STEP_IMAGES, MULTI_STEP_STEPS = 256, 10
# Both are percentage points of multi-step accuracy. The fall is from the best epoch, and is where
# Wong et al. 2020 stop a training. The gap is from the accuracy on the training batches.
COLLAPSING_FALL, COLLAPSING_GAP = 20, 50


def validated(
    network: nn.Module, images: ImageSource, attacks: Sequence[Attack]
) -> dict[str, float]:
    """Return the validation loss and accuracy, clean and attacked, as columns of metrics.csv.

    Under several attacks, each image's worst case counts. The adversarial columns are NaN if an
    attack cannot measure the network.
    """
    try:
        results = [outcomes(network, images, attack) for attack in attacks]
        results = results or [outcomes(network, images, None)]
    except UnmeasurableError:
        unknown = {"adversarial_val_loss": math.nan, "adversarial_val_accuracy": math.nan}
        return validated(network, images, ()) | unknown
    row = {}
    for kind in ("clean", "adversarial") if attacks else ("clean",):
        is_right = np.all(
            [result[f"{kind}_prediction"] == result["labels"] for result in results], axis=0
        )
        row[f"{kind}_val_loss"] = float(
            np.max([result[f"{kind}_loss"] for result in results], 0).mean()
        )
        row[f"{kind}_val_accuracy"] = 100 * float(is_right.mean())
    return row


def worst_accuracy(network: nn.Module, images: ImageSource, attacks: Sequence[Attack]) -> float:
    """Return the worst-case accuracy under `attacks`, or the clean accuracy if there are none.

    An accuracy that cannot be measured counts as 0, so that such an epoch is never the best.
    """
    row = validated(network, images, attacks)
    return float(np.nan_to_num(row.get("adversarial_val_accuracy", row["clean_val_accuracy"])))


def multi_step_attack(parts: Parts) -> Attack | None:
    """Return a multi-step attack with the budget of a single-step training, or else None.

    The accuracy under this attack reveals catastrophic overfitting.
    """
    attack = parts.attacks[0] if parts.attacks else None
    if not isinstance(attack, Fgsm | Linf | L2):
        return None
    if (parts.loss.attack_steps or getattr(attack, "steps", 1)) != 1:
        return None
    return make("l2" if isinstance(attack, L2) else "linf", eps=attack.eps, steps=MULTI_STEP_STEPS)


def describe_collapse(history: Sequence[Mapping[str, float]], kept_epoch: int) -> str:
    """Describe the catastrophic overfitting that a single-step training ended in, or return "".

    A collapsed network withstands its own single-step attack, and hardly any longer attack.
    """
    rows = [row for row in history if MULTI_STEP in row]
    if not rows:
        return ""
    best = max(rows, key=lambda row: row[MULTI_STEP])

    def has_collapsed(row: Mapping[str, float]) -> bool:
        fall, gap = (high - row[MULTI_STEP] for high in (best[MULTI_STEP], row["train_accuracy"]))
        has_fallen = row["epoch"] > best["epoch"] and fall > max(COLLAPSING_FALL, row[MULTI_STEP])
        return has_fallen or gap > COLLAPSING_GAP

    if not has_collapsed(last := rows[-1]):
        return ""
    kept_row = next((row for row in rows if row["epoch"] == kept_epoch), last)
    outcome = (
        "These weights are not robust. Give `held_out` to keep the best epoch, or take more steps."
        if has_collapsed(kept_row)
        else f"The weights of epoch {kept_epoch} are kept."
    )
    return (
        f"This single-step training collapsed (catastrophic overfitting). Its accuracy under "
        f"{MULTI_STEP_STEPS} steps was at most {best[MULTI_STEP]:.0f}%, in epoch "
        f"{best['epoch']:.0f}, and ended at {last[MULTI_STEP]:.0f}%. {outcome}"
    )

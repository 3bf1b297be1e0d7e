"""A classifier's accuracy under attacks, in one call."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from torch import Tensor, nn

from robustlens import attacks as attack_kinds
from robustlens.activations.batching import ImageSource
from robustlens.analyses.loading import check_classes
from robustlens.analyses.results import Findings, progress_bar
from robustlens.attacks.autoattack import AutoAttack
from robustlens.attacks.base import Attack
from robustlens.attacks.norm_balls import LinfBounded
from robustlens.checks import check_images, classifying
from robustlens.errors import RobustlensError
from robustlens.evaluation.accuracy import measure
from robustlens.figures.statistics import wilson
from robustlens.runtime import as_input, device_of, private_random_state

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CLEAN = "none"
Attacks = str | Attack | Sequence[str | Attack]


@dataclass(frozen=True)
class Accuracies(Findings):
    """`per_image` has a row for each attack and image. `attacks` says what each attack was."""

    per_image: pd.DataFrame
    attacks: Mapping[str, str]

    def to_frame(self) -> pd.DataFrame:
        """Accuracy in percent with Wilson's 95% interval, and the largest changes of an image."""
        rows = []
        for name, found in self.per_image.groupby("attack", sort=False):
            correct = int((found["prediction"] == found["label"]).sum())
            low, high = wilson(correct, len(found))
            rows.append(
                {"attack": name, "accuracy": 100 * correct / len(found), "low": low, "high": high}
                | {"images": len(found), "linf": found["linf"].max(), "l2": found["l2"].max()}
                | {"settings": self.attacks[str(name)]}
            )
        return pd.DataFrame(rows)

    def _draw(self, colormap: str) -> "Figure":
        from robustlens.figures.summaries import accuracy_bars

        return accuracy_bars(self.to_frame())


def evaluate(
    model: nn.Module,
    images: Any,
    labels: Any = None,
    attacks: Attacks = ("linf",),
    batch_size: int = 128,
    seed: int = 0,
    *,
    progress: bool | None = None,
) -> Accuracies:
    """The accuracy on clean images, and under each of `attacks`: names, or from `attacks.make`.

    `images` are a float tensor in [0, 1], or a Dataset or DataLoader, which may bring its labels.
    """
    source, chosen = ImageSource(images, labels), dict(_by_label(attacks))
    device = device_of(model, torch.device("cpu"))
    generators = {name: torch.Generator().manual_seed(seed) for name in chosen}
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in chosen}
    with progress_bar("Evaluating", len(source), progress) as bar, private_random_state(device):
        torch.default_generator.manual_seed(seed)  # for a Dataset with random transforms
        for batch, targets in source.labelled_batches(batch_size):
            check_images(batch)
            batch, targets = as_input(model, batch).clamp_(0, 1), targets.to(device)
            with classifying(model, batch, targets) as classes:
                check_classes(images if labels is None else None, classes)
                for name, attack in chosen.items():
                    found = measure(model, batch, targets.long(), attack, generators[name])
                    parts[name].append(_rows(name, targets, found))
            bar.update(len(batch))
    frames = (pd.concat(batches, ignore_index=True) for batches in parts.values())
    per_image = pd.concat(frames).rename_axis("image").reset_index()
    return Accuracies(per_image, {name: _settings(one, classes) for name, one in chosen.items()})


def _by_label(attacks: Attacks) -> Iterator[tuple[str, Attack | None]]:
    """An attack that comes twice, at two budgets say, is numbered as a layer's calls are."""
    names, seen = {kind: name for name, kind in attack_kinds.ATTACKS.items()}, []
    yield CLEAN, None
    for given in [attacks] if isinstance(attacks, str | Attack) else attacks:
        attack = attack_kinds.make(given) if isinstance(given, str) else given
        if not isinstance(attack, Attack):
            raise RobustlensError(f"{given!r} is no attack. Give a name, or use attacks.make.")
        seen.append(name := names.get(type(attack), type(attack).__name__))
        yield name if seen.count(name) == 1 else f"{name}#{seen.count(name)}", attack


def _settings(attack: Attack | None, classes: int) -> str:
    settings = {
        key: one for key, one in (vars(attack) if attack else {}).items() if one is not None
    }
    if isinstance(attack, LinfBounded) and math.isclose(levels := attack.eps * 255, round(levels)):
        settings["eps"] = f"{round(levels)}/255"
    if isinstance(attack, AutoAttack):
        settings["parts"] = "+".join(attack.parts(classes))
    return " ".join(
        f"{key}={value:.6g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in settings.items()
    )


def _rows(name: str, labels: Tensor, found: Mapping[str, Tensor]) -> pd.DataFrame:
    kind, unchanged = "clean" if name == CLEAN else "adversarial", torch.zeros(len(labels))
    columns = {"label": labels} | {key: found[f"{kind}_{key}"] for key in ("prediction", "loss")}
    columns |= {norm: found.get(norm, unchanged) for norm in ("linf", "l2")}
    return pd.DataFrame({"attack": name} | {key: one.cpu().numpy() for key, one in columns.items()})

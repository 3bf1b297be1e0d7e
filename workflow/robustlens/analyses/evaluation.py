"""Measures a classifier's accuracy under attacks."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from robustlens.analyses.image_loading import check_classes
from robustlens.analyses.results import Findings, Page, analysing
from robustlens.attacks import ATTACKS, make
from robustlens.attacks.base import Attack
from robustlens.datasets.batching import ImageSource
from robustlens.errors import RobustlensError
from robustlens.evaluation.accuracy import Columns, evaluate_batches
from robustlens.reporting.statistics import wilson
from robustlens.runtime.reading.traits import traits_of
from robustlens.specs.credentials import scrubbed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CLEAN = "none"
AttackLike = str | Attack | Callable[..., Any]
Attacks = AttackLike | Sequence[AttackLike]


@dataclass(frozen=True)
class Accuracies(Findings):
    """`Accuracies` holds a model's predictions on clean images and under each attack.

    `per_image` has a row for each attack and image. `attacks` maps each attack's name to its
    settings.
    """

    per_image: pd.DataFrame
    attacks: Mapping[str, str]
    logits: str = ""  # says which of a pretrained model's logits the predictions were chosen from

    def to_frame(self) -> pd.DataFrame:
        """Return each attack's accuracy in percent, with Wilson's 95% interval.

        The columns `linf` and `l2` give the largest perturbation of any image.
        """
        rows = []
        for name, outcomes in self.per_image.groupby("attack", sort=False):
            correct = int((outcomes["prediction"] == outcomes["label"]).sum())
            low, high = wilson(correct, len(outcomes))
            rows.append(
                {
                    "attack": name,
                    "accuracy": 100 * correct / len(outcomes),
                    "low": low,
                    "high": high,
                }
                | {
                    "images": len(outcomes),
                    "linf": outcomes["linf"].max(),
                    "l2": outcomes["l2"].max(),
                }
                | {"settings": self.attacks[str(name)]}
                | self._reached(str(name), outcomes)
                | ({"logits": self.logits} if self.logits else {})
            )
        return pd.DataFrame(rows)

    def _reached(self, attack: str, outcomes: pd.DataFrame) -> dict[str, float]:
        """Return the percentage of images that a targeted attack moves to its target class.

        Images whose label is the target class are left out. An untargeted attack gives an empty
        dict.
        """
        if not (target := re.search(r"\btarget=(\d+)\b", self.attacks[attack])):
            return {}
        others = outcomes[outcomes["label"] != int(target[1])]
        return {"reached": 100 * (others["prediction"] == int(target[1])).mean()}

    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        from robustlens.reporting.plots.summaries import accuracy_bars

        accuracy_bars(axes, self.to_frame(), self._names(labels))

    def _names(self, labels: Mapping[str, str]) -> list[str]:
        """Return a distinct label for each attack's bar. The user's `labels` take precedence."""

        def default_label(name: str, settings: str) -> str:
            kind = ATTACKS.get(name.partition("#")[0])
            budget = re.search(r"\beps=(\S+)", settings)
            label = "Clean" if name == CLEAN else kind.label if kind else name
            return f"{label} ε={budget[1]}" if budget else label

        names = [
            labels.get(name) or default_label(name, settings)
            for name, settings in self.attacks.items()
        ]
        return [
            label if names.count(label) == 1 else f"{label} ({name})"
            for name, label in zip(self.attacks, names, strict=True)
        ]

    def _page(self) -> Page:
        from robustlens.reporting.plots import bars, canvas

        height = 1.4 * bars.height_of(self._names({})) + canvas.font_scaled(0.45)
        footer = f"Images: {self.per_image['image'].nunique():,}. 95% intervals."
        footer += f" Logits: {self.logits}." * bool(self.logits)
        return Page(canvas.page_width(), height, "Accuracy by attack", footer)


def evaluate(
    model: nn.Module,
    images: Any,
    labels: Any = None,
    attacks: Attacks = ("linf",),
    batch_size: int | None = None,
    seed: int = 0,
    *,
    progress: bool | None = None,
) -> Accuracies:
    """Measure the accuracy on clean images, and under each of `attacks`.

    An attack is a name, an object from `attacks.make`, or a function `(model, images, labels)`. An
    attack stops working on an image as soon as it has fooled the model, which changes no accuracy.

    `images` are a float tensor in [0, 1], or a Dataset or DataLoader, which may supply the labels.
    By default the batches are the same as the pipeline's. Another `batch_size` changes an attack's
    random draws.
    """
    source, chosen = ImageSource(images, labels), dict(_by_label(attacks))
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in chosen}
    with analysing("Evaluating", len(source), model, seed, progress) as bar:
        classes = check_classes(model, source, images if labels is None else None)
        attack_list = list(chosen.values())
        for batch in evaluate_batches(
            model, source, attack_list, seed, batch_size, until_fooled=True
        ):
            for name, columns in zip(chosen, batch, strict=True):
                parts[name].append(per_image_rows(name, columns))
            bar.update(len(batch[0]["labels"]))
    frames = (pd.concat(batches, ignore_index=True) for batches in parts.values())
    per_image = pd.concat(frames).rename_axis("image").reset_index()
    settings = {name: _settings(attack, classes) for name, attack in chosen.items()}
    return Accuracies(per_image, settings, traits_of(model).logits)


def attacked_images(model: nn.Module, images: Any, attack: Attack) -> Tensor:
    """Return the same attacked images that `evaluate` scores and the pipeline stores."""
    source, batches = ImageSource(images), []
    with analysing("Attacking", len(source), model, 0, None) as bar:
        if attack.needs_labels:
            check_classes(model, source, images)
        for (columns,) in evaluate_batches(
            model, source, [attack], with_predictions=attack.needs_labels
        ):
            batches.append(torch.from_numpy(columns["images"]))
            bar.update(len(batches[-1]))
    return torch.cat(batches).permute(0, 3, 1, 2)


def _by_label(attacks: Attacks) -> Iterator[tuple[str, Attack | None]]:
    """Yield each attack with a distinct name, after an entry for the clean images.

    An attack that is listed twice, perhaps at two budgets, is numbered as the repeated calls of a
    layer are: "linf", then "linf#2".
    """
    names = []
    yield CLEAN, None
    for choice in [attacks] if isinstance(attacks, str) or callable(attacks) else attacks:
        if not (isinstance(choice, str) or callable(choice)):
            raise RobustlensError(f"{choice!r} is not an attack. Give a name, or use attacks.make.")
        attack = choice if isinstance(choice, Attack) else make(choice)
        names.append(name := attack.label)
        yield name if names.count(name) == 1 else f"{name}#{names.count(name)}", attack


def _settings(attack: Attack | None, classes: int) -> str:
    """Format the attack's settings as "key=value" pairs, with any credentials hidden."""
    if attack is None:
        return ""
    settings = attack.settings
    if (attack.name in ATTACKS or ":" in attack.name) and isinstance(settings.get("eps"), float):
        settings["eps"] = ATTACKS[attack.name].budget_text(settings["eps"], digits=6)
    if parts := attack.parts(classes):
        settings["parts"] = "+".join(parts)
    text = " ".join(
        f"{key}={value:.6g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in settings.items()
    )
    return scrubbed(text, settings)


def per_image_rows(name: str, outcomes: Columns) -> pd.DataFrame:
    """Tabulate each image's label, prediction and size of perturbation under the attack `name`."""
    kind = "clean" if name == CLEAN else "adversarial"
    answers = {"label": outcomes["labels"], "prediction": outcomes[f"{kind}_prediction"]}
    changes = {norm: outcomes.get(norm, np.float32(0)) for norm in ("linf", "l2")}
    return pd.DataFrame({"attack": name, **answers, **changes})

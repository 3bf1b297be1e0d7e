"""A classifier's accuracy under attacks, in one call."""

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
Named = str | Attack | Callable[..., Any]
Attacks = Named | Sequence[Named]


@dataclass(frozen=True)
class Accuracies(Findings):
    """`per_image` has a row for each attack and image. `attacks` says what each attack was."""

    per_image: pd.DataFrame
    attacks: Mapping[str, str]
    logits: str = ""  # which of a pretrained model's competed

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
                | self._reached(str(name), found)
                | ({"logits": self.logits} if self.logits else {})
            )
        return pd.DataFrame(rows)

    def _reached(self, attack: str, found: pd.DataFrame) -> dict[str, float]:
        """Of an attack with a `target`: the percentage of other classes' images that reach it."""
        if not (named := re.search(r"\btarget=(\d+)\b", self.attacks[attack])):
            return {}
        others = found[found["label"] != int(named[1])]
        return {"reached": 100 * (others["prediction"] == int(named[1])).mean()}

    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        from robustlens.reporting.plots.summaries import accuracy_bars

        accuracy_bars(axes, self.to_frame(), self._names(labels))

    def _names(self, labels: Mapping[str, str]) -> list[str]:
        def usual(name: str, settings: str) -> str:
            kind = ATTACKS.get(name.partition("#")[0])
            budget = re.search(r"\beps=(\S+)", settings)
            label = "Clean" if name == CLEAN else kind.label if kind else name
            return f"{label} ε={budget[1]}" if budget else label

        names = [labels.get(name) or usual(name, one) for name, one in self.attacks.items()]
        return [
            label if names.count(label) == 1 else f"{label} ({name})"
            for name, label in zip(self.attacks, names, strict=True)
        ]

    def _page(self) -> Page:
        from robustlens.reporting.plots import bars, canvas

        height = 1.4 * bars.height_of(self._names({})) + canvas.points(0.45)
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
    """The accuracy on clean images, and under each of `attacks`: names, or from `attacks.make`.

    An attack leaves each image as soon as it has fooled it, which changes no accuracy.
    A function `(model, images, labels)` serves as an attack too.

    `images` are a float tensor in [0, 1], or a Dataset or DataLoader, which may bring its labels.
    The default batches are the pipeline's. Another `batch_size` changes an attack's random draws.
    """
    source, chosen = ImageSource(images, labels), dict(_by_label(attacks))
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in chosen}
    with analysing("Evaluating", len(source), model, seed, progress) as bar:
        classes = check_classes(model, source, images if labels is None else None)
        each = list(chosen.values())
        for batch in evaluate_batches(model, source, each, seed, batch_size, until_fooled=True):
            for name, columns in zip(chosen, batch, strict=True):
                parts[name].append(rows_of(name, columns))
            bar.update(len(batch[0]["labels"]))
    frames = (pd.concat(batches, ignore_index=True) for batches in parts.values())
    per_image = pd.concat(frames).rename_axis("image").reset_index()
    settings = {name: _settings(one, classes) for name, one in chosen.items()}
    return Accuracies(per_image, settings, traits_of(model).logits)


def attacked_images(model: nn.Module, images: Any, attack: Attack) -> Tensor:
    """The very images that `evaluate` scores, and that the pipeline stores."""
    source, batches = ImageSource(images), []
    with analysing("Attacking", len(source), model, 0, None) as bar:
        if attack.needs_labels:
            check_classes(model, source, images)
        for (columns,) in evaluate_batches(
            model, source, [attack], with_answers=attack.needs_labels
        ):
            batches.append(torch.from_numpy(columns["images"]))
            bar.update(len(batches[-1]))
    return torch.cat(batches).permute(0, 3, 1, 2)


def _by_label(attacks: Attacks) -> Iterator[tuple[str, Attack | None]]:
    """An attack that comes twice, at two budgets say, is numbered as a layer's calls are."""
    seen = []
    yield CLEAN, None
    for given in [attacks] if isinstance(attacks, str) or callable(attacks) else attacks:
        if not (isinstance(given, str) or callable(given)):
            raise RobustlensError(f"{given!r} is no attack. Give a name, or use attacks.make.")
        attack = given if isinstance(given, Attack) else make(given)
        seen.append(name := attack.label)
        yield name if seen.count(name) == 1 else f"{name}#{seen.count(name)}", attack


def _settings(attack: Attack | None, classes: int) -> str:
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


def rows_of(name: str, found: Columns) -> pd.DataFrame:
    kind = "clean" if name == CLEAN else "adversarial"
    answers = {"label": found["labels"], "prediction": found[f"{kind}_prediction"]}
    changes = {norm: found.get(norm, np.float32(0)) for norm in ("linf", "l2")}
    return pd.DataFrame({"attack": name, **answers, **changes})

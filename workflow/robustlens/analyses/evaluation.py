"""A classifier's accuracy under attacks, in one call."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from robustlens.analyses.loading import check_classes
from robustlens.analyses.results import Findings, analysing
from robustlens.attacks import ATTACKS, make
from robustlens.attacks.base import Attack
from robustlens.datasets.batching import ImageSource
from robustlens.errors import RobustlensError
from robustlens.evaluation.accuracy import Columns, evaluate_batches
from robustlens.reporting.statistics import wilson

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
        from robustlens.reporting.plots.summaries import accuracy_bars

        return accuracy_bars(self.to_frame())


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

    `images` are a float tensor in [0, 1], or a Dataset or DataLoader, which may bring its labels.
    The default batches are the pipeline's. Another `batch_size` changes an attack's random draws.
    """
    source, chosen = ImageSource(images, labels), dict(_by_label(attacks))
    parts: dict[str, list[pd.DataFrame]] = {name: [] for name in chosen}
    with analysing("Evaluating", len(source), model, seed, progress) as bar:
        classes = check_classes(model, source, images if labels is None else None)
        for batch in evaluate_batches(model, source, list(chosen.values()), seed, batch_size):
            for name, columns in zip(chosen, batch, strict=True):
                parts[name].append(_rows(name, columns))
            bar.update(len(batch[0]["labels"]))
    frames = (pd.concat(batches, ignore_index=True) for batches in parts.values())
    per_image = pd.concat(frames).rename_axis("image").reset_index()
    return Accuracies(per_image, {name: _settings(one, classes) for name, one in chosen.items()})


def attacked_images(model: nn.Module, images: Any, attack: Attack) -> Tensor:
    """The very images that `evaluate` scores, and that the pipeline stores."""
    source, batches = ImageSource(images), []
    with analysing("Attacking", len(source), model, 0, None) as bar:
        check_classes(model, source, images)
        for (columns,) in evaluate_batches(model, source, [attack]):
            batches.append(torch.from_numpy(columns["images"]))
            bar.update(len(batches[-1]))
    return torch.cat(batches).permute(0, 3, 1, 2)


def _by_label(attacks: Attacks) -> Iterator[tuple[str, Attack | None]]:
    """An attack that comes twice, at two budgets say, is numbered as a layer's calls are."""
    seen = []
    yield CLEAN, None
    for given in [attacks] if isinstance(attacks, str | Attack) else attacks:
        attack = make(given) if isinstance(given, str) else given
        if not isinstance(attack, Attack):
            raise RobustlensError(f"{given!r} is no attack. Give a name, or use attacks.make.")
        seen.append(name := attack.name or type(attack).__name__)
        yield name if seen.count(name) == 1 else f"{name}#{seen.count(name)}", attack


def _settings(attack: Attack | None, classes: int) -> str:
    if attack is None:
        return ""
    settings = {key: one for key, one in vars(attack).items() if key != "name" and one is not None}
    if attack.name in ATTACKS and "eps" in settings:
        settings["eps"] = ATTACKS[attack.name].budget_text(settings["eps"], digits=6)
    if parts := attack.parts(classes):
        settings["parts"] = "+".join(parts)
    return " ".join(
        f"{key}={value:.6g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in settings.items()
    )


def _rows(name: str, found: Columns) -> pd.DataFrame:
    kind = "clean" if name == CLEAN else "adversarial"
    columns = {key: found[f"{kind}_{key}"] for key in ("prediction", "loss")}
    changes = {norm: found.get(norm, np.zeros_like(columns["loss"])) for norm in ("linf", "l2")}
    return pd.DataFrame({"attack": name, "label": found["labels"], **columns, **changes})

"""Runs three parts of an audit on their own: the accuracy curve, transfer, and corruptions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import nn

from robustlens.analyses.auditing import Models, by_name
from robustlens.analyses.image_loading import check_classes
from robustlens.analyses.results import Findings, Page, analysing
from robustlens.attacks import BALLS
from robustlens.datasets.batching import ImageSource
from robustlens.datasets.public.corruptions import CorruptedImages
from robustlens.errors import RobustlensError
from robustlens.evaluation import PGD_STEPS, TRANSFERRED, checked_threat
from robustlens.evaluation.audits.corruptions import correct_under_corruptions
from robustlens.evaluation.audits.curve import distance_batches
from robustlens.evaluation.audits.records import Shares
from robustlens.evaluation.audits.transfer import transfer_batches
from robustlens.registry.settings import Setting
from robustlens.reporting.audits import accuracies

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Curve(Findings):
    """A `Curve` holds the accuracy at every budget, as each image's least fooling distance.

    `distances` has the size of the smallest perturbation that was found to fool the model on each
    image. It is 0 if the clean image is misclassified, and infinite if no perturbation was found.
    """

    norm: str
    distances: NDArray[np.float64]

    @property
    def median(self) -> float:
        """Return the median of `distances`."""
        return float(np.median(self.distances))

    def at(self, budgets: Iterable[float | str]) -> pd.DataFrame:
        """Return the accuracy in percent at each budget, with Wilson's 95% interval."""
        return accuracies.accuracy_at(self.distances, budgets)

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each budget at which the accuracy falls."""
        return self.at(np.unique([0, *self.distances[np.isfinite(self.distances)]]))

    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        from robustlens.reporting.plots import budgets, canvas

        finite = self.distances[np.isfinite(self.distances)]
        budgets.budget_axes(axes, self.norm, 1.05 * finite.max(initial=0) or 1)
        budgets.budget_curve(axes, self.distances, canvas.palette(["all"])["all"])

    def _page(self) -> Page:
        return _page(0.55, "Accuracy against the budget", f"Images: {len(self.distances):,}.")


@dataclass(frozen=True)
class TransferMatrix(Findings):
    """A `TransferMatrix` holds each model's accuracy under the attacks on each of the models.

    `shares` has the shape (attacked model, tested model, image), and says whether the tested model
    classifies the image correctly.
    """

    names: tuple[str, ...]
    shares: Shares
    threat: str

    named_rows = True

    def to_frame(self) -> pd.DataFrame:
        """Return each model's accuracy in percent under the attack on each model.

        The rows are the attacked models, and the columns are the tested models.
        """
        return accuracies.transfer_matrix(self.shares, self.names)

    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        from robustlens.reporting.plots.summaries import accuracy_grid

        accuracy_grid(axes, self.to_frame().rename(index=labels, columns=labels), colormap)

    def _page(self) -> Page:
        footer = f"PGD-{PGD_STEPS} at {self.threat}. Images: {self.shares.shape[2]:,}."
        return _page(0.6, "Transfer between models", footer)


@dataclass(frozen=True)
class Corrupted(Findings):
    """`Corrupted` holds a model's results under common corruptions.

    `correct` has the shape (corruption, severity, image), and says whether each prediction is
    right.
    """

    correct: NDArray[np.bool_]

    @property
    def accuracy(self) -> float:
        """Return the mean of all 75 accuracies in percent, which RobustBench reports."""
        return 100 * float(self.correct.mean())

    def to_frame(self) -> pd.DataFrame:
        """Return the accuracy in percent for each corruption and severity, and then the means."""
        return accuracies.corruption_table(self.correct)

    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        from robustlens.reporting.plots.summaries import accuracy_grid

        table = self.to_frame().pivot_table("accuracy", "corruption", "severity", sort=False)
        accuracy_grid(axes, table, colormap)

    def _page(self) -> Page:
        return _page(0.7, "Common corruptions", f"Images in each cell: {self.correct.shape[2]:,}.")


def curve(
    model: nn.Module,
    images: Any,
    labels: Any = None,
    norm: str = "linf",
    *,
    steps: int = 100,
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Curve:
    """Measure the accuracy at every budget at once.

    This searches for the smallest perturbation, in the norm `norm`, that fools the model on each
    image.
    """
    (norm, _), source, parts = checked_threat(norm, None, BALLS), ImageSource(images, labels), []
    steps = max(Setting(int).read("steps", steps, ""), 1)
    with analysing("Searching", len(source), model, seed, progress) as bar:
        check_classes(model, source, images if labels is None else None)
        for distances in distance_batches(model, source, norm, steps, seed, batch_size):
            parts.append(distances)
            bar.update(len(distances))
    return Curve(norm, np.concatenate(parts))


def transfer(
    models: Models,
    images: Any,
    labels: Any = None,
    norm: str = "linf",
    eps: float | str | None = None,
    *,
    batch_size: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> TransferMatrix:
    """Attack each of `models` with PGD, and measure every model's accuracy on those images."""
    threat = checked_threat(norm, eps, TRANSFERRED)
    source, named_models = ImageSource(images, labels), by_name(models)
    if len(networks := list(named_models.values())) < 2:
        raise RobustlensError("A transfer needs at least two models, as in {'a': a, 'b': b}.")
    parts = []
    with analysing("Transferring", len(source), networks[0], seed, progress) as bar:
        for network in networks:
            check_classes(network, source, images if labels is None else None)
        for shares in transfer_batches(networks, networks, source, *threat, seed, batch_size):
            parts.append(shares)
            bar.update(shares.shape[2])
    return TransferMatrix(
        tuple(named_models), np.concatenate(parts, 2), accuracies.threat_name(*threat)
    )


def corruptions(
    model: nn.Module, folder: str | Path, count: int | None = None, *, progress: bool | None = None
) -> Corrupted:
    """Measure the accuracy on CIFAR-10-C or CIFAR-100-C, whose files are in `folder`.

    With `count`, only the first images of each corruption and severity are used.
    """
    images = CorruptedImages(folder, count)
    with analysing("Corruptions", len(images), model, 0, progress) as bar:
        return Corrupted(correct_under_corruptions(model, images, bar.update))


def _page(aspect: float, title: str, footer: str) -> Page:
    from robustlens.reporting.plots import canvas

    return Page(canvas.page_width(), aspect * canvas.page_width(), title, footer)

"""A layer's robust and non-robust channels, in one call."""

import warnings
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from robustlens.activations.batching import ImageSource
from robustlens.analyses.loading import check_classes
from robustlens.analyses.results import Findings, progress_bar
from robustlens.bottleneck import distillation as algorithm
from robustlens.bottleneck.split import Split
from robustlens.checks import check_images, classifying
from robustlens.runtime import as_input, device_of, private_random_state

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Channels(algorithm.Distilled, Findings):
    labels: Tensor
    layer: str

    def to_frame(self) -> pd.DataFrame:
        """A row for each image and channel."""
        image, channel = np.indices(self.robust.shape).reshape(2, -1)
        columns = {"image": image, "label": self.labels.numpy()[image], "channel": channel}
        measured = {name: getattr(self, name) for name in ("robust", "sigma", "variance")}
        return pd.DataFrame(columns | {name: one.numpy().ravel() for name, one in measured.items()})

    def _draw(self, colormap: str) -> "Figure":
        from robustlens.figures.summaries import robust_shares

        return robust_shares(self.robust.numpy(), self.labels.numpy(), self.layer, colormap)


def distill(
    model: nn.Module,
    layer: str | None,
    images: Any,
    labels: Any = None,
    beta: float = 0.3,
    seed: int = 0,
    *,
    steps: int = algorithm.STEPS,
    batch_size: int = algorithm.BATCH_SIZE,
    shared_threshold: bool = False,
    progress: bool | None = None,
) -> Channels:
    """Split the channels of `layer` into robust and non-robust ones, for each image.

    `images` are a float tensor in [0, 1], or a Dataset or DataLoader, which may bring its labels.
    An image's noise follows from its pixels and `seed`, so its result does not depend on the other
    images. Only `shared_threshold` couples a batch, as the authors' code does at batch_size=100.
    """
    device = device_of(model, torch.device("cpu"))
    source, layer = ImageSource(images, labels), Split.at(model, layer).layer
    parts, seen = [], []
    with (
        progress_bar("Distilling", len(source), progress) as bar,
        private_random_state(device),
    ):
        torch.default_generator.manual_seed(seed)  # for a Dataset with random transforms
        for batch, targets in source.labelled_batches(batch_size):
            check_images(batch)
            batch = as_input(model, batch)
            with classifying(model, batch, targets) as classes:
                check_classes(images if labels is None else None, classes)
            options = {"steps": steps, "batch_size": batch_size}
            parts.append(
                algorithm.distill(
                    model, layer, batch, targets, beta, seed, shared_threshold, **options
                )
            )
            seen.append(targets.cpu())
            bar.update(len(batch))
    names = (field.name for field in fields(algorithm.Distilled))
    joined = {name: torch.cat([getattr(part, name) for part in parts]) for name in names}
    if (empty := float((~joined["robust"].any(1)).float().mean())) > 0.5:
        message = f"{empty:.0%} of the images have no robust channel. Try another layer or beta."
        warnings.warn(message, stacklevel=2)
    return Channels(**joined, labels=torch.cat(seen), layer=layer)

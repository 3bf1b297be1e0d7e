"""Splits a layer's channels into robust and non-robust channels (Kim et al. 2021)."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from robustlens.analyses.image_loading import check_classes
from robustlens.analyses.results import Findings, Page, analysing
from robustlens.bottleneck import BATCH_SIZE, BETA, STEPS
from robustlens.bottleneck import distillation as algorithm
from robustlens.bottleneck.split import Split
from robustlens.datasets.batching import ImageSource

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Channels(algorithm.Distilled, Findings):
    """`Channels` says which of a layer's channels are robust, for each image.

    `robust` is that mask, `sigma` is the noise that each channel tolerates, and `variance` is each
    channel's variance over its positions. All three are CPU tensors of shape (N, C). The mask was
    fitted to the labels, and so reveals them.
    """

    labels: Tensor
    layer: str

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each image and channel."""
        image, channel = np.indices(self.robust.shape).reshape(2, -1)
        columns = {"image": image, "label": self.labels.numpy()[image], "channel": channel}
        measured = {name: getattr(self, name) for name in ("robust", "sigma", "variance")}
        return pd.DataFrame(
            columns | {name: tensor.numpy().ravel() for name, tensor in measured.items()}
        )

    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        from robustlens.reporting.plots.summaries import robust_shares

        robust_shares(axes, self.robust.numpy(), self.labels.numpy(), colormap)

    def _page(self) -> Page:
        from robustlens.reporting.plots import canvas

        footer = (
            f"Images: {len(self.labels):,}. "
            "Each mask is fitted to its image's label, so it reveals that label."
        )
        return Page(
            canvas.page_width(), canvas.font_scaled(2.6), f"Robust channels of {self.layer}", footer
        )


def distill(
    model: nn.Module,
    layer: str | None,
    images: Any,
    labels: Any = None,
    beta: float = BETA,
    seed: int = 0,
    *,
    steps: int = STEPS,
    batch_size: int = BATCH_SIZE,
    shared_threshold: bool = False,
    progress: bool | None = None,
) -> Channels:
    """Split the channels of `layer` into robust and non-robust ones, for each image.

    `images` are a float tensor in [0, 1], or a Dataset or DataLoader, which may supply the labels.

    An image's noise is determined by its pixels and `seed`, so its result does not depend on the
    other images. The exception is `shared_threshold`, which uses one threshold for a whole batch,
    as the authors' code does at batch_size=100.
    """
    source, parts, label_batches = ImageSource(images, labels), [], []
    with analysing("Distilling", len(source), model, seed, progress) as bar:
        layer = Split.at(model, layer).layer
        check_classes(model, source, images if labels is None else None)
        for batch, targets in source.labelled_batches(batch_size):
            options = {"steps": steps, "batch_size": batch_size}
            parts.append(
                algorithm.distill(
                    model, layer, batch, targets, beta, seed, shared_threshold, **options
                )
            )
            label_batches.append(targets.cpu())
            bar.update(len(batch))
    names = (field.name for field in fields(algorithm.Distilled))
    joined = {name: torch.cat([getattr(part, name) for part in parts]) for name in names}
    if (empty := float((~joined["robust"].any(1)).float().mean())) > 0.5:
        message = f"{empty:.0%} of the images have no robust channel. Try another layer or beta."
        warnings.warn(message, stacklevel=2)
    return Channels(**joined, labels=torch.cat(label_batches), layer=layer)

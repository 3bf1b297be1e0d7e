"""Lists a network's layers, under the names that `compare` and `distill` use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd
import torch
from torch import Tensor, nn

from robustlens.activations.selection import Layers
from robustlens.activations.taps import tap
from robustlens.analyses.results import Findings, Page
from robustlens.runtime.hardware.devices import device_of
from robustlens.runtime.modes import private_random_state
from robustlens.runtime.reading.layout import named_layers

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Listing(Findings):
    """A `Listing` holds each layer's type, and the shape of its output for one image."""

    taps: Mapping[str, tuple[str, tuple[int, ...]]]

    def to_frame(self) -> pd.DataFrame:
        rows = [
            (name, kind, "x".join(map(str, shape)), math.prod(shape))
            for name, (kind, shape) in self.taps.items()
        ]
        return pd.DataFrame(rows, columns=["layer", "type", "shape", "values"])

    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        from robustlens.reporting.plots.summaries import layer_sizes

        layer_sizes(axes, self.to_frame())

    def _page(self) -> Page:
        from robustlens.reporting.plots import canvas

        title, footer = "The size of each layer's output", "In the order of their calls."
        return Page(canvas.page_width(), canvas.font_scaled(2.2), title, footer)


def list_layers(model: nn.Module, images: Tensor, layers: Layers = None) -> Listing:
    """Run the model on `images`, and list the chosen layers in the order of their calls."""
    with private_random_state(device_of(model, torch.device("cpu"))):
        shapes = tap(model, images, layers, lambda output: tuple(output.shape[1:]))
    modules = {"output": model} | named_layers(model)
    return Listing(
        {
            name: (type(modules[name.partition("#")[0]]).__name__, shape)
            for name, shape in shapes.items()
        }
    )

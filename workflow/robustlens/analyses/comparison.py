"""Two networks, layer against layer, in one call."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robustlens.activations.batching import SHUFFLED, ImageSource
from robustlens.activations.reductions import FEATURES, gram_triangle
from robustlens.activations.selection import Layers, Selector
from robustlens.activations.taps import tap
from robustlens.analyses.results import Findings, progress_bar
from robustlens.errors import RobustlensError, unknown_name
from robustlens.models.streamlining import streamlined
from robustlens.runtime import device_of, private_random_state
from robustlens.sampling import deal_batches
from robustlens.similarity.alignment import layer_cka
from robustlens.similarity.gram import Floats
from robustlens.similarity.kinds import METRICS, undefined_taps
from robustlens.similarity.subspaces import SVCCA_COMPONENTS, decompose, layer_scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class LayerSimilarity(Findings):
    """`values` has model_a's taps down and model_b's across, in execution order."""

    values: Floats
    layers_a: tuple[str, ...]
    layers_b: tuple[str, ...]
    metric: str
    names: tuple[str, str] = ("model_a", "model_b")  # on the figure's axes

    named_rows: ClassVar[bool] = True

    @property
    def undefined(self) -> tuple[str, ...]:
        """Taps that are constant or not finite. Their rows or columns are NaN."""
        return undefined_taps(self.values, self.layers_a, self.layers_b, ("model_a", "model_b"))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            self.values,
            pd.Index(self.layers_a, name="model_a"),
            pd.Index(self.layers_b, name="model_b"),
        )

    def _draw(self, colormap: str) -> "Figure":
        from robustlens.figures.heatmaps import single_heatmap

        return single_heatmap(self.to_frame(), METRICS[self.metric], colormap, self.names)


def compare(
    model_a: nn.Module,
    model_b: nn.Module,
    images: Any,
    other_images: Any = None,
    layers: Layers | Selector = None,
    metric: str = "cka",
    batch_size: int = 1024,
    passes: int = 1,
    seed: int = 0,
    *,
    other_layers: Layers | Selector = None,
    names: tuple[str, str] = ("model_a", "model_b"),
    progress: bool | None = None,
    components: int = SVCCA_COMPONENTS,
    variance: float | None = None,
) -> LayerSimilarity:
    """The similarity of every layer of `model_a` to every layer of `model_b`.

    `images` are a float tensor, a Dataset or a DataLoader. `other_images`, in the same order, go
    to `model_b` instead. `layers` are names, globs or types; the default is every childless
    module. `other_layers` choose those of `model_b` apart. `names` label the figure's axes.

    "cka" is unbiased minibatch CKA, and holds one batch in memory. "cca" and "pwcca" (on features
    averaged over space), "svcca" (see `components` and `variance`) and "procrustes" (2 - d) hold
    the activations of all images.
    """
    if metric not in METRICS:
        raise unknown_name("metric", metric, METRICS)
    chosen = _listed(layers), _listed(layers if other_layers is None else other_layers)
    features = METRICS[metric].features
    reduce = FEATURES[features] if features else gram_triangle
    mirrored = model_b is model_a and other_images is None and other_layers is None
    source, labels = ImageSource(images), list[tuple[str, ...]]()
    # A second pass would only repeat the samples of a metric that takes them all at once.
    passes = 1 if features else passes
    positions = deal_batches(len(source), batch_size, passes, seed)

    networks = [streamlined(model, fold=False) for model in (model_a, model_b)[: 2 - mirrored]]

    def taps_of(side: int, batch: Tensor) -> list[Floats]:
        taps = tap(networks[side], batch, chosen[side], reduce)
        if len(labels) == side:
            labels.append(tuple(taps))
        if tuple(taps) != labels[side]:
            raise RobustlensError(
                "The network calls different layers for different batches. "
                "List the ones that it always calls in `layers`."
            )
        return list(taps.values())

    def measured() -> Iterator[tuple[list[Floats], list[Floats]]]:
        for first, second in _paired(source, other_images, positions):
            rows = taps_of(0, first)
            yield rows, rows if mirrored else taps_of(1, second)
            bar.update(len(first))

    with (
        progress_bar("Comparing", passes * len(source), progress) as bar,
        private_random_state(device_of(model_a, torch.device("cpu"))),
    ):
        torch.default_generator.manual_seed(seed)  # for a Dataset with random transforms
        if features is None:
            values = layer_cka((np.stack(a), np.stack(b)) for a, b in measured())
        else:
            sides = list(zip(*measured(), strict=True))[: 1 if mirrored else 2]
            whole = (map(np.concatenate, zip(*batches, strict=True)) for batches in sides)
            subspaces = [decompose(side, metric, components, variance) for side in whole]
            values = layer_scores(subspaces[0], subspaces[-1], metric)
    result = LayerSimilarity(values, labels[0], labels[-1], metric, names)
    if result.undefined:
        listed = ", ".join(result.undefined)
        warnings.warn(f"Undefined, being constant or not finite: {listed}.", stacklevel=2)
    return result


def _listed(layers: Layers | Selector) -> Layers:
    listed = [layers] if isinstance(layers, str | type) else layers
    if listed is not None and not (listed and all(isinstance(one, str | type) for one in listed)):
        raise RobustlensError("layers must be names, globs or types, such as ['fc', nn.Conv2d].")
    return listed


def _paired(
    source: ImageSource, other_images: Any, positions: list[NDArray[np.int64]]
) -> Iterator[tuple[Tensor, Tensor]]:
    if other_images is None:
        return ((batch, batch) for batch in source.batches(positions))
    other = ImageSource(other_images)
    if other.shuffles != source.shuffles:
        raise RobustlensError(SHUFFLED.format("images in a fixed order"))
    if len(other) != len(source):
        raise RobustlensError(
            f"There are {len(source)} images but {len(other)} other_images. "
            "They must correspond one to one."
        )
    return zip(source.batches(positions), other.batches(positions), strict=True)

"""Compares every layer of one network with every layer of another."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd
from torch import nn

from robustlens.activations import AUTO, OUTPUT
from robustlens.activations.cross import compare_sides
from robustlens.activations.live import LiveSides, Side
from robustlens.activations.pooling import chosen_pool
from robustlens.activations.selection import Layers, Selector
from robustlens.analyses.results import Findings, Page, analysing
from robustlens.datasets.batching import ImageSource
from robustlens.errors import RobustlensError
from robustlens.models.fast_copies.streamlining import streamlined
from robustlens.reporting.notes import baseline_note, pooling_note
from robustlens.runtime.reading.traits import traits_of
from robustlens.runtime.sampling import deal_batches
from robustlens.similarity import BATCH_SIZE, MEASURES, SVCCA_COMPONENTS, MeasureKind
from robustlens.similarity.base import undefined_taps
from robustlens.similarity.gram import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class LayerSimilarity(Findings):
    """A `LayerSimilarity` holds the similarity of each layer of one model to each layer of another.

    `values` has a row for each layer of `model_a` and a column for each layer of `model_b`, in the
    order in which the layers run.
    """

    values: Floats
    layers_a: tuple[str, ...]
    layers_b: tuple[str, ...]
    metric: str
    names: tuple[str, str] = ("model_a", "model_b")  # on the figure's axes
    baseline: Floats | None = None  # with model_b's images shuffled, if the measure needs that
    pools: tuple[str, ...] = ()  # of model_a and of model_b

    named_rows: ClassVar[bool] = True

    @property
    def undefined(self) -> tuple[str, ...]:
        """Return the layers that are constant or not finite. Their rows or columns are NaN."""
        return undefined_taps(self.values, self.layers_a, self.layers_b, ("model_a", "model_b"))

    @property
    def pool(self) -> str:
        """Return the name of the pooling method, or both names if the two models differ."""
        return " and ".join(dict.fromkeys(self.pools))

    def save(self, path: str | Path) -> list[Path]:
        """Save the table and the figure as any result does, and return the paths of the files.

        If the measure has a baseline, it is written beside the CSV, as NAME-baseline.csv.
        """
        paths = super().save(path)
        tables = [file for file in paths if file.suffix.lower() == ".csv"]
        if self.baseline is None or not tables:
            return paths
        shuffled = replace(self, values=self.baseline, baseline=None)
        return paths + shuffled.save(tables[0].with_stem(f"{tables[0].stem}-baseline"))

    def to_frame(self) -> pd.DataFrame:
        """Return `values` as a table whose rows and columns are named after the layers."""
        return pd.DataFrame(
            self.values,
            pd.Index(self.layers_a, name="model_a"),
            pd.Index(self.layers_b, name="model_b"),
        )

    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        from robustlens.reporting.plots.heatmaps import single_heatmap

        rows, columns = (labels.get(name, name) for name in self.names)
        single_heatmap(axes, self.to_frame(), MEASURES[self.metric], colormap, (rows, columns))

    def _page(self) -> Page:
        from robustlens.reporting.plots import canvas

        side = canvas.panel_width([(0, 0)])
        notes = " ".join([*pooling_note(self.pools, always=True), *baseline_note([self.baseline])])
        return Page(side + canvas.font_scaled(1), side + canvas.font_scaled(0.6), "", notes)


def compare(
    model_a: nn.Module,
    model_b: nn.Module,
    images: Any,
    other_images: Any = None,
    layers: Layers | Selector = None,
    metric: str | Callable[..., float] = "cka",
    batch_size: int = BATCH_SIZE,
    passes: int = 1,
    seed: int = 0,
    *,
    other_layers: Layers | Selector = None,
    pool: str = AUTO,
    names: tuple[str, str] | None = None,
    progress: bool | None = None,
    components: int = SVCCA_COMPONENTS,
    variance: float | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> LayerSimilarity:
    """Measure the similarity of every layer of `model_a` to every layer of `model_b`.

    `images` are a float tensor, a Dataset or a DataLoader. If you give `other_images`, in the same
    order, `model_b` sees those instead. `layers` are names, globs or types, and the default is
    every module that has no children. `other_layers` chooses different layers for `model_b`.
    `names` label the figure's axes.

    `pool` is "flatten", "mean", "cls" or "unit-tokens". The default flattens each layer's output.
    In a transformer it first scales each token to length 1, because a few large tokens would
    otherwise dominate the result.

    `metric` is a name in `similarity.MEASURES`, and `arguments` holds the measure's settings. "cka"
    (unbiased) and "same-class" are accumulated over batches, and the other measures take all images
    at once. `components` and `variance` are settings of "svcca". To use a measure of your own, pass
    "module:name" or a function `(x, y)`.
    """
    kind, options = MEASURES.find(metric), {"components": components, "variance": variance}
    accepted = {key: value for key, value in options.items() if key in kind.settings}
    measure = kind.make(**accepted | kind.from_arguments(arguments or {}))
    sources = [ImageSource(images), *([] if other_images is None else [ImageSource(other_images)])]
    # A second pass would only repeat the samples of a metric that takes them all at once.
    passes = passes if kind.is_batched else 1
    batches = deal_batches(len(sources[0]), batch_size, passes, seed)
    with analysing("Comparing", passes * len(sources[0]), model_a, seed, progress) as bar:
        sides = [side_of(model_a, layers, pool, kind)]
        if model_b is not model_a or other_images is not None or other_layers is not None:
            sides.append(
                side_of(model_b, layers if other_layers is None else other_layers, pool, kind)
            )
        live = LiveSides(sides, sources, batches, kind.features, bar.update)
        similarity, baseline = compare_sides(live, measure, kind.needs_baseline, with_error=False)
    first, second = sides[0], sides[-1]
    names = names or (traits_of(model_a).name or "model_a", traits_of(model_b).name or "model_b")
    result = LayerSimilarity(
        similarity.value,
        first.names,
        second.names,
        kind.name,
        names,
        baseline,
        (kind.pooling(first.pool), kind.pooling(second.pool)),
    )
    if result.undefined:
        listed = ", ".join(result.undefined)
        warnings.warn(
            f"Undefined, because these layers are constant or not finite: {listed}.", stacklevel=2
        )
    return result


def side_of(model: nn.Module, layers: Layers | Selector, pool: str, kind: MeasureKind) -> Side:
    """Check the choice of layers, and describe the model as one side of a comparison."""
    layers = OUTPUT if layers is None and kind.of_logits else layers
    listed = [layers] if isinstance(layers, str | type) else layers
    if listed is not None and not (
        listed and all(isinstance(layer, str | type) for layer in listed)
    ):
        raise RobustlensError("layers must be names, globs or types, such as ['fc', nn.Conv2d].")
    return Side(streamlined(model), listed, chosen_pool(model, pool, kind.features == "pooled"))

"""Compares many networks with each other, running the images through each network only once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from robustlens.activations import AUTO, FEATURES, OUTPUT
from robustlens.activations.live import LiveSides
from robustlens.activations.selection import Selector
from robustlens.analyses.auditing import Models, by_name
from robustlens.analyses.comparison import side_of
from robustlens.analyses.results import Findings, Page, analysing
from robustlens.datasets.batching import ImageSource
from robustlens.errors import RobustlensError, known_name
from robustlens.evaluation.pools import usual_batch_size
from robustlens.reporting.notes import baseline_note, pooling_note
from robustlens.runtime.sampling import deal_batches
from robustlens.similarity import MEASURES
from robustlens.similarity.gram import Floats
from robustlens.similarity.many_models import Closer, Representations

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class ModelSimilarity(Findings):
    """A `ModelSimilarity` holds the similarity of every model to every other.

    `values` has a row and a column for each of `names`. If the measure needs a baseline, `baseline`
    is the same matrix with the images of each column's model shuffled.
    """

    names: tuple[str, ...]
    values: Floats
    baseline: Floats | None
    pools: tuple[str, ...]
    representations: Representations = field(repr=False)

    named_rows = True

    @classmethod
    def of(
        cls, names: tuple[str, ...], pools: tuple[str, ...], embeddings: Representations
    ) -> Self:
        """Build the result by comparing each of the representations with every other."""
        return cls(
            names,
            *embeddings.scores(range(len(names)), range(len(names))),
            pools,
            embeddings,
        )

    def to_frame(self) -> pd.DataFrame:
        """Return `values` as a table whose rows and columns are named after the models."""
        return pd.DataFrame(self.values, pd.Index(self.names, name="model"), list(self.names))

    def closer(self, anchor: str, first: str, second: str) -> Closer:
        """Test whether the model `anchor` is more like `first` than like `second`.

        The result has the `difference` in similarity, and a 95% interval from `low` to `high`. The
        answer is yes if `low` is above zero. The interval covers only the choice of images, and
        says nothing about another training run.
        """
        names = (known_name("model", str(name), self.names) for name in (anchor, first, second))
        return self.representations.closer(*map(self.names.index, names))

    def _draw(self, axes: "Axes", colormap: str, labels: Mapping[str, str]) -> None:
        from robustlens.reporting.plots.clusters import clustered_matrix

        frame = self.to_frame().rename(index=labels, columns=labels)
        clustered_matrix(axes, frame, self.representations.kind, colormap)

    def _page(self) -> Page:
        from robustlens.reporting.plots.clusters import page_size

        notes = [*pooling_note(self.pools, always=True), *baseline_note([self.baseline])]
        footer = " ".join([f"Images: {self.representations.images:,}.", *notes])
        return Page(*page_size(len(self.names)), "", footer)


def compare_many(
    models: Models,
    images: Any,
    metric: str | Callable[..., float] = "cka",
    *,
    layer: Selector | Mapping[str, Selector] | None = None,
    pool: str = AUTO,
    arguments: Mapping[str, Any] | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> ModelSimilarity:
    """Measure the similarity of every model to every other, over all images at once.

    By default each model is represented by its embedding: the input of its last linear layer, or
    else its output. `layer` chooses another layer, either one name for all models or a dict with a
    name for each model. `images` may be a dict too, if each model crops the same images in its own
    way.
    """
    kind, named_models = MEASURES.find(metric), by_name(models)
    measure = kind.make(**kind.from_arguments(arguments or {}))
    if len(named_models) < 2:
        raise RobustlensError("compare_many needs at least two models, as in {'a': a, 'b': b}.")
    sources = {
        name: ImageSource(model_images)
        for name, model_images in _per_model(images, named_models, "images").items()
    }
    if len(counts := {len(source) for source in sources.values()}) > 1:
        raise RobustlensError(f"Each model needs the same images, but they have {sorted(counts)}.")
    layers, default_layer = (
        _per_model(layer, named_models, "layer"),
        OUTPUT if kind.of_logits else FEATURES,
    )
    features: list[Floats] = []
    pools, (count,), labels = [], counts, None
    with analysing(
        "Comparing", count * len(named_models), next(iter(named_models.values())), 0, progress
    ) as bar:
        for name, model in named_models.items():
            side, source = side_of(model, layers[name] or default_layer, pool, kind), sources[name]
            batches = deal_batches(count, batch_size or usual_batch_size(source), 1, None)
            (taps,) = LiveSides([side], [source], batches, kind.features, bar.update).features()
            if len(side.names) > 1:
                raise RobustlensError(
                    f"`layer` chooses {len(side.names)} layers of {name}. Choose one, such as "
                    f"'{side.names[-1]}'."
                )
            features += taps
            pools.append(kind.pooling(side.pool))
        if kind.name == "same-class":
            labels = np.concatenate(
                [batch_labels.numpy() for _, batch_labels in source.labelled_batches(256)]
            )
    representations = Representations.of(kind, measure, features, labels)
    return ModelSimilarity.of(tuple(named_models), tuple(pools), representations)


def _per_model(value: Any, models: Mapping[str, Any], parameter: str) -> dict[str, Any]:
    """Return a value for each model's name, from a dict of values or from one value for all."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(models, value)
    if value.keys() != models.keys():
        raise RobustlensError(
            f"As a dict, `{parameter}` needs the models' names: {', '.join(models)}."
        )
    return {name: value[name] for name in models}

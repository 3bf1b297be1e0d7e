"""Many networks against each other, with one pass through each."""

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
    """`baseline` is `values` with each column's images shuffled, if the measure needs that."""

    names: tuple[str, ...]
    values: Floats
    baseline: Floats | None
    pools: tuple[str, ...]
    representations: Representations = field(repr=False)

    named_rows = True

    @classmethod
    def of(cls, names: tuple[str, ...], pools: tuple[str, ...], found: Representations) -> Self:
        return cls(names, *found.scores(range(len(names)), range(len(names))), pools, found)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.values, pd.Index(self.names, name="model"), list(self.names))

    def closer(self, anchor: str, first: str, second: str) -> Closer:
        """Is `anchor` more like `first` than like `second`? It is if `low` is above zero.

        The interval is over the choice of images. It says nothing of another training run.
        """
        names = (known_name("model", str(one), self.names) for one in (anchor, first, second))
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
    """The similarity of every model to every other, over all images at once.

    By default a model stands for its embedding: what its last linear layer reads, or else what it
    returns. `layer` names another for all models, or for each in a dict. `images` may be a dict
    too, if each model crops the same images in its own way.
    """
    kind, named = MEASURES.find(metric), by_name(models)
    measure = kind.make(**kind.from_arguments(arguments or {}))
    if len(named) < 2:
        raise RobustlensError("compare_many needs at least two models, as in {'a': a, 'b': b}.")
    sources = {name: ImageSource(one) for name, one in _each(images, named, "images").items()}
    if len(counts := {len(one) for one in sources.values()}) > 1:
        raise RobustlensError(f"Each model needs the same images, but they have {sorted(counts)}.")
    layers, usual = _each(layer, named, "layer"), OUTPUT if kind.of_logits else FEATURES
    features: list[Floats] = []
    pools, (count,), labels = [], counts, None
    with analysing("Comparing", count * len(named), next(iter(named.values())), 0, progress) as bar:
        for name, model in named.items():
            side, source = side_of(model, layers[name] or usual, pool, kind), sources[name]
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
            labels = np.concatenate([one.numpy() for _, one in source.labelled_batches(256)])
    found = Representations.of(kind, measure, features, labels)
    return ModelSimilarity.of(tuple(named), tuple(pools), found)


def _each(given: Any, named: Mapping[str, Any], what: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(named, given)
    if given.keys() != named.keys():
        raise RobustlensError(f"As a dict, `{what}` needs the models' names: {', '.join(named)}.")
    return {name: given[name] for name in named}

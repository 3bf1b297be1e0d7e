"""The two sides of a comparison, from networks that run as their batches are read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from robustlens.activations.reductions import FEATURES, gram_triangle
from robustlens.activations.selection import Layers
from robustlens.activations.taps import tap
from robustlens.datasets.batching import SHUFFLED, ImageSource
from robustlens.errors import RobustlensError
from robustlens.similarity.base import Labels
from robustlens.similarity.gram import Floats


@dataclass
class Side:
    """`names` are those of its taps, once it has run."""

    network: nn.Module
    layers: Layers
    names: tuple[str, ...] = ()

    def taps(self, images: Tensor, reduce: Callable[[Tensor], Floats]) -> list[Floats]:
        found = tap(self.network, images, self.layers, reduce)
        self.names = self.names or tuple(found)
        if tuple(found) != self.names:
            raise RobustlensError(
                "The network calls different layers for different batches. "
                "List the ones that it always calls in `layers`."
            )
        return list(found.values())


@dataclass(frozen=True)
class LiveSides:
    """One side is compared with itself, and one source serves both sides.

    `kept` names the reduction of a tap's features, if the measure needs them.
    """

    sides: Sequence[Side]
    sources: Sequence[ImageSource]
    batches: Sequence[NDArray[np.int64]]
    kept: str | None
    on_batch: Callable[[int], object]

    def __post_init__(self) -> None:
        first, other = self.sources[0], self.sources[-1]
        if other.shuffles != first.shuffles:
            raise RobustlensError(SHUFFLED.format("images in a fixed order"))
        if len(other) != len(first):
            raise RobustlensError(
                f"There are {len(first)} images but {len(other)} other_images. "
                "They must correspond one to one."
            )

    @property
    def images(self) -> int:
        return len(self.sources[0])

    @property
    def passes(self) -> int:
        return sum(map(len, self.batches)) // self.images

    def triangles(self) -> Iterator[tuple[Floats, Floats, Labels]]:
        for taps, labels in self._run(gram_triangle):
            rows = [np.stack(side) for side in taps]
            yield rows[0], rows[-1], labels

    def features(self) -> list[Iterable[Floats]]:
        assert self.kept is not None
        order = np.argsort(np.concatenate(self.batches))  # back to that of the images
        sides = zip(*(taps for taps, _ in self._run(FEATURES[self.kept])), strict=True)
        return [
            (np.concatenate(parts)[order] for parts in zip(*side, strict=True)) for side in sides
        ]

    def _run(
        self, reduce: Callable[[Tensor], Floats]
    ) -> Iterator[tuple[list[list[Floats]], Labels]]:
        for read in zip(*(source.batches(self.batches) for source in self.sources), strict=True):
            (first, labels), (second, _) = read[0], read[-1]
            inputs = zip(self.sides, (first, second), strict=False)
            taps = [side.taps(images, reduce) for side, images in inputs]
            yield taps, None if labels is None else labels.cpu().numpy()
            self.on_batch(len(first))

"""The two sides of a comparison, from networks that run as their batches are read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robustlens.activations.reductions import FEATURES, geometry, gram_triangle
from robustlens.activations.selection import Layers
from robustlens.activations.taps import Reduced, Taps
from robustlens.datasets.batching import SHUFFLED, ImageSource
from robustlens.errors import RobustlensError
from robustlens.runtime.hardware.memory import require_memory
from robustlens.similarity.base import Labels
from robustlens.similarity.geometry import Geometry
from robustlens.similarity.gram import Floats


class Side:
    """`names` are those of its taps, once it has run."""

    def __init__(self, network: nn.Module, layers: Layers, pool: str = "flatten") -> None:
        self._taps, self.pool = Taps(network, layers, pool), pool
        self.names: tuple[str, ...] = ()

    def taps(self, images: Tensor, reduce: Callable[[Tensor], Reduced]) -> list[Reduced]:
        found = self._taps(images, reduce)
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
            rows = [torch.stack(side).cpu().numpy() for side in taps]
            yield rows[0], rows[-1], labels

    def features(self) -> Sequence[Iterable[Floats]]:
        sides: list[list[Floats]] = []
        for rows, (taps, _) in zip(
            self.batches, self._run(FEATURES[self.kept or "raw"]), strict=True
        ):
            sides = sides or self._room_for(taps)
            for whole, part in zip(chain(*sides), chain(*taps), strict=True):
                whole[rows] = part.cpu().numpy()
        return sides

    def geometries(self) -> Sequence[Sequence[Geometry]]:
        """With several batches, all activations must be held until the last."""
        if len(self.batches) > 1:
            return [list(map(Geometry.of, side)) for side in self.features()]
        ((sides, _),) = self._run(geometry)
        return sides

    def _room_for(self, taps: list[list[Tensor]]) -> list[list[Floats]]:
        require_memory(
            self.images * sum(part[0].nbytes for part in chain(*taps)),
            f"The activations of {self.images:,} images",
            "Use fewer images or layers, or CKA, which holds one batch.",
        )
        return [
            [torch.empty(self.images, part.shape[1], dtype=part.dtype).numpy() for part in side]
            for side in taps
        ]

    def _run(
        self, reduce: Callable[[Tensor], Reduced]
    ) -> Iterator[tuple[list[list[Reduced]], Labels]]:
        for read in zip(*(source.batches(self.batches) for source in self.sources), strict=True):
            (first, labels), (second, _) = read[0], read[-1]
            inputs = zip(self.sides, (first, second), strict=False)
            taps = [side.taps(images, reduce) for side, images in inputs]
            yield taps, None if labels is None else labels.cpu().numpy()
            self.on_batch(len(first))

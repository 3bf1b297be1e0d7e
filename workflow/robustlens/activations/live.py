"""Supplies the two sides of a comparison by running the networks as each batch is needed."""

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
    """Holds one network of a comparison, and the layers that are tapped in it.

    `names` lists its taps once the network has run.
    """

    def __init__(self, network: nn.Module, layers: Layers, pool: str = "flatten") -> None:
        self._taps, self.pool = Taps(network, layers, pool), pool
        self.names: tuple[str, ...] = ()

    def taps(self, images: Tensor, reduce: Callable[[Tensor], Reduced]) -> list[Reduced]:
        """Run the network on a batch, and return each tap's output after `reduce`."""
        outputs = self._taps(images, reduce)
        self.names = self.names or tuple(outputs)
        if tuple(outputs) != self.names:
            raise RobustlensError(
                "The network calls different layers for different batches. "
                "List the ones that it always calls in `layers`."
            )
        return list(outputs.values())


@dataclass(frozen=True)
class LiveSides:
    """Provides the `Sides` of a comparison (see cross.py) by running networks on images.

    If `sides` has a single entry, that side is compared with itself. If `sources` has a single
    entry, both sides see its images. `reduction` is "raw" or "pooled" if the measure needs
    activations, and says which kind.
    """

    sides: Sequence[Side]
    sources: Sequence[ImageSource]
    batches: Sequence[NDArray[np.int64]]
    reduction: str | None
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
        """Yield each batch's left Gram triangles, right Gram triangles and labels."""
        for taps, labels in self._run(gram_triangle):
            rows = [torch.stack(side).cpu().numpy() for side in taps]
            yield rows[0], rows[-1], labels

    def features(self) -> Sequence[Iterable[Floats]]:
        """Return each side's activations, as an array (images, features) for each tap."""
        sides: list[list[Floats]] = []
        for rows, (taps, _) in zip(
            self.batches, self._run(FEATURES[self.reduction or "raw"]), strict=True
        ):
            sides = sides or self._allocate(taps)
            for whole, part in zip(chain(*sides), chain(*taps), strict=True):
                whole[rows] = part.cpu().numpy()
        return sides

    def geometries(self) -> Sequence[Sequence[Geometry]]:
        """Return the Gram matrix of all images for each tap of each side.

        If there are several batches, all activations must be held in memory until the last batch
        has run.
        """
        if len(self.batches) > 1:
            return [list(map(Geometry.of, side)) for side in self.features()]
        ((sides, _),) = self._run(geometry)
        return sides

    def _allocate(self, taps: list[list[Tensor]]) -> list[list[Floats]]:
        """Allocate an array for all images for each tap, as wide as the tap is in this batch."""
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
        """Yield each batch's reduced taps for every side, with the batch's labels."""
        for read in zip(*(source.batches(self.batches) for source in self.sources), strict=True):
            (first, labels), (second, _) = read[0], read[-1]
            inputs = zip(self.sides, (first, second), strict=False)
            taps = [side.taps(images, reduce) for side, images in inputs]
            yield taps, None if labels is None else labels.cpu().numpy()
            self.on_batch(len(first))

"""From a network and its images into a store, a batch at a time."""

from collections.abc import Callable, Iterable, Sequence

from torch import Tensor, nn

from robustlens.activations.reductions import FEATURES, gram_triangle
from robustlens.activations.store import StoreWriter
from robustlens.activations.taps import Taps
from robustlens.similarity.gram import Floats


def extract(
    network: nn.Module,
    batches: Iterable[Tensor],
    writer: StoreWriter,
    epoch: int,
    layers: Sequence[str] | None = None,
    activations: str | None = None,
    on_batch: Callable[[], None] = lambda: None,
) -> None:
    """Store each tap's Gram triangles and, if asked, its "raw" or "pooled" `activations`."""

    def reduce(output: Tensor) -> tuple[Floats, Floats | None]:
        return gram_triangle(output), FEATURES[activations](output) if activations else None

    tapped = Taps(network, layers)
    for number, images in enumerate(batches):
        taps = tapped(images, reduce)
        writer.add_triangles(epoch, number, {name: kept[0] for name, kept in taps.items()})
        features = {name: rows for name, (_, rows) in taps.items() if rows is not None}
        writer.add_features(epoch, number, features)
        on_batch()

"""From a network and its images into a store, a batch at a time."""

from collections.abc import Callable, Iterable, Sequence

from torch import Tensor, nn

from robustlens.activations.reductions import FEATURES, gram_triangle, moments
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
    with_moments: bool = False,
) -> None:
    """Store each tap's Gram triangles and, if asked, its "raw" or "pooled" `activations`."""
    reductions = {"gram": gram_triangle} | ({"moments": moments} if with_moments else {})
    reductions |= {"features": FEATURES[activations]} if activations else {}

    def reduce(output: Tensor) -> dict[str, Floats]:
        return {name: reduction(output) for name, reduction in reductions.items()}

    tapped = Taps(network, layers, writer.pool)
    for number, images in enumerate(batches):
        taps = tapped(images, reduce)
        kept = {part: {name: one[part] for name, one in taps.items()} for part in reductions}
        writer.add_triangles(epoch, number, kept["gram"])
        writer.add_features(epoch, number, kept.get("features", {}))
        if with_moments:
            writer.add_moments(epoch, number, list(kept["moments"].values()))
        on_batch()

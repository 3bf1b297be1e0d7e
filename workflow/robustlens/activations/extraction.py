"""Runs a network on its images, and writes the layers' outputs to a store a batch at a time."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from torch import Tensor, nn

from robustlens.activations.reductions import FEATURES, gram_triangle, moments
from robustlens.activations.store import StoreWriter
from robustlens.activations.taps import Taps
from robustlens.runtime.hardware.devices import on_host_later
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
    """Store each tap's Gram triangles and, if asked, its "raw" or "pooled" `activations`.

    A background thread copies and writes each batch while the network runs on the next batch.
    """
    reductions = {"gram": gram_triangle} | ({"moments": moments} if with_moments else {})
    reductions |= {"features": FEATURES[activations]} if activations else {}

    def reduce(output: Tensor) -> dict[str, Tensor]:
        reduced = {part: reduction(output) for part, reduction in reductions.items()}
        return reduced | {"gram": reduced["gram"].float()}  # as the store holds it

    def write(number: int, fetch: Callable[[], Mapping[tuple[str, str], Floats]]) -> None:
        arrays_by_part: dict[str, dict[str, Floats]] = {part: {} for part in reductions}
        for (part, layer), array in fetch().items():
            arrays_by_part[part][layer] = array
        writer.add_triangles(epoch, number, arrays_by_part["gram"])
        writer.add_features(epoch, number, arrays_by_part.get("features", {}))
        if with_moments:
            writer.add_moments(epoch, number, list(arrays_by_part["moments"].values()))
        on_batch()

    tapped, writing = Taps(network, layers, writer.pool), None
    with ThreadPoolExecutor(1) as background:
        for number, images in enumerate(batches):
            taps = tapped(images, reduce)
            fetch = on_host_later(
                {(part, layer): tap[part] for layer, tap in taps.items() for part in reductions}
            )
            if writing:  # No more than two batches are ever held.
                writing.result()
            writing = background.submit(write, number, fetch)
        if writing:
            writing.result()

"""A network's size, as torch counts it.

The counts of the scales' networks are shipped, so that planning them never waits for torch.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from robustlens.models import family_of

SHIPPED = Path(__file__).with_name("sizes.json")  # `make release-record` writes it


@dataclass(frozen=True)
class Size:
    """All but `weights` and `taps` are for one image."""

    weights: int
    taps: int
    flops: int  # of a forward pass
    values: int  # in all taps together
    widest: int  # values in the largest tap
    last: int  # values in the last feature map


@cache
def size_at(arch: str, side: int) -> Size:
    shipped = json.loads(SHIPPED.read_bytes()).get(f"{arch} at {side}")
    return Size(**shipped) if shipped else count(arch, side)


def count(arch: str, side: int) -> Size:
    """On the meta device, which has shapes and computes nothing."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from robustlens.activations.selection import chosen_modules
    from robustlens.models.architectures import build

    shapes: list[torch.Size] = []
    with torch.device("meta"):
        network = build(arch).eval()
        for layer in chosen_modules(network, None).values():
            layer.register_forward_hook(lambda _layer, _inputs, output: shapes.append(output.shape))
        with FlopCounterMode(display=False) as counter:
            channels, side = family_of(arch).only_takes or (3, side)
            network(torch.empty(1, channels, side, side))
    values = [shape.numel() for shape in shapes]
    maps = [shape.numel() for shape in shapes if shape[2:].numel() > 1]
    weights = sum(map(torch.numel, network.parameters()))
    return Size(
        weights,
        len(shapes),
        counter.get_total_flops(),
        sum(values),
        max(values),
        (maps or values)[-1],
    )

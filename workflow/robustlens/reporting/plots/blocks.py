"""Labels an axis of layers by the blocks that the layers belong to."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from matplotlib.axis import Axis, XAxis

from robustlens.reporting.plots.canvas import NO_BREAK, font_scaled

MOST_BLOCKS = 16  # more boundaries than this would hide the data
MOST_NAMED = 26  # the most blocks that are named one by one on an axis


def mark_blocks(axis: Axis, layers: Sequence[str], colour: str) -> None:
    """Draw lines between a network's top-level modules, and name each module in place of ticks.

    If the layers are whole blocks themselves, or are few and form no blocks, each layer is named.
    """
    if _are_blocks(layers):
        _name_blocks(axis, layers)
        return
    blocks = _spans_of(layers)
    if not 1 < len(blocks) <= MOST_BLOCKS:
        if len(layers) <= MOST_BLOCKS:
            upright = isinstance(axis, XAxis) and max(map(len, layers)) > 2
            axis.set_ticks(range(len(layers)), layers, rotation=90 * upright)
        return
    names = [_short(name) for name, _, _ in blocks]
    axis.set_ticks([(low + high) / 2 for _, low, high in blocks], names)
    axis.set_tick_params(length=0)
    assert axis.axes is not None
    line = axis.axes.axvline if isinstance(axis, XAxis) else axis.axes.axhline
    for edge in sorted({edge for _, *edges in blocks for edge in edges}):
        line(edge, color=colour, linewidth=0.5)


def block_note(axes: Iterable[Sequence[str]]) -> list[str]:
    """Return a sentence for the footer that explains the lines of `mark_blocks`, if it drew any.

    Each item of `axes` lists the layers along one axis.
    """
    marked = (_spans_of(layers) for layers in axes if len(layers) and not _are_blocks(layers))
    spans = [blocks for blocks in marked if 1 < len(blocks) <= MOST_BLOCKS]
    names = " and ".join(
        dict.fromkeys(f"{_short(blocks[0][0])} to {_short(blocks[-1][0])}" for blocks in spans)
    )
    unbroken = names.replace(" to ", f"{NO_BREAK}to{NO_BREAK}")
    note = f"Layers run from input to output, and lines bound the blocks {unbroken}."
    return [note] if names else []


def _are_blocks(layers: Sequence[str]) -> bool:
    """Return whether the layers are a few numbered blocks, such as "layers.0" and "layers.1"."""
    return 1 < len(layers) <= MOST_NAMED and all(re.search(r"\.\d+$", layer) for layer in layers)


def _spans_of(layers: Sequence[str]) -> list[tuple[str, float, float]]:
    """Return each block's name, and the positions of its two edges on the axis."""
    blocks, start = [], 0
    for name, members in groupby(_blocks_of(layers)):
        end = start + len(list(members))
        if name:
            blocks.append((name, start - 0.5, end - 0.5))
        start = end
    return blocks


def _short(block: str) -> str:
    return block.replace("block", "B").replace("layer", "L")


def _name_blocks(axis: Axis, layers: Sequence[str]) -> None:
    """Label each block by its numbers and the word before them.

    For example, "encoder.stages.1.layers.2" becomes "stages.1.2".
    """
    names = []
    for parts in (layer.split(".") for layer in layers):
        first = next(place for place, part in enumerate(parts) if part.isdecimal())
        names.append(".".join([*parts[first - 1 : first], *filter(str.isdecimal, parts[first:])]))
    # The full names are kept if two of them shorten to the same text.
    names = names if len({*names}) == len(names) else list(layers)
    size = font_scaled(7 if len(layers) <= 12 else 5.5)
    axis.set_ticks(range(len(layers)), names, rotation=90 * isinstance(axis, XAxis), size=size)


def _blocks_of(layers: Sequence[str]) -> list[str]:
    """Return the name of each layer's block, or "" for a layer that is in no block.

    The blocks are the top-level modules. If one module holds most of the layers, as in a
    transformer, the blocks are its numbered parts instead.
    """
    blocks = [layer.split(".")[0] if "." in layer else "" for layer in layers]
    largest, size = Counter(blocks).most_common(1)[0]
    if not largest or size < 0.8 * len(layers):
        return blocks
    matches = (re.search(r"\.(\d+)(\.|$)", layer) for layer in layers)
    return [match[1] if match else "" for match in matches]

"""Draws sheets of small images, each with the network's prediction below it."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from robustlens.datasets.images import class_names, read_rows
from robustlens.experiments.layouts import Examples, Tiles
from robustlens.reporting.plots import canvas
from robustlens.reporting.plots.canvas import Drawing, Place
from robustlens.storage import open_hdf5, snapshot_group

WRONG_COLOUR = "#c62828"


@dataclass(frozen=True)
class Tile:
    """A `Tile` is one image of a sheet, with the titles of its row and its column.

    `pixels` is None if the tile's mask has no channel. `facts` go to the CSV, and must include
    `label` and `prediction`.
    """

    pixels: NDArray[Any] | None
    row_title: str
    column_title: str
    facts: dict[str, Any]


def draw_examples(panels: Mapping[Place, Examples]) -> Drawing:
    """Draw the first images of evaluations, clean or attacked, with a column for each panel."""
    tiles = {}
    for (_, column), panel in panels.items():
        with open_hdf5(panel.evaluation.path) as file, open_hdf5(panel.dataset.path) as dataset:
            stored = file[snapshot_group(None)]
            clean = read_rows(dataset["test/pixels"], file["ids"][: panel.count])
            predictions = stored["adversarial_prediction" if panel.attacked else "clean_prediction"]
            classes = class_names(dataset, predictions[:])
            for row, image in enumerate(clean):
                facts = {
                    "image": file["ids"][row],
                    "label": classes[file["labels"][row]],
                    "prediction": classes[predictions[row]],
                } | {norm: stored[norm][row] * panel.attacked for norm in ("linf", "l2")}
                pixels = stored["images"][row] if panel.attacked else image
                tiles[row, column] = Tile(pixels, f"True: {facts['label']}", panel.title, facts)
    return _sheet(tiles)


def draw_inversions(panel: Tiles) -> Drawing:
    """Draw clean and attacked images beside the inversions of their features."""
    with open_hdf5(panel.source.path) as file, open_hdf5(panel.dataset.path) as dataset:
        stored = {name: column[:] for name, column in file.items()}
        classes = class_names(dataset, stored["prediction"])
    tiles = {}
    for index in np.ndindex(stored["empty"].shape):
        example, side, position = index
        attack = panel.attacks[stored["attack"][example]]
        inputs = ("Clean", attack if panel.stacked else "Attacked")[side]
        facts = {
            "attack": attack,
            "input": ("clean", "attacked")[side],
            "image": stored["ids"][example],
            "label": classes[stored["labels"][example]],
            "empty": stored["empty"][index],
            "prediction": classes[stored["prediction"][index]],
        }
        if panel.stacked:
            place, titles = (2 * example + side, position), (inputs, "Image")
        else:
            outcome = "fools" if stored["fooled"][example] else "fails"
            place = example, side * stored["empty"].shape[2] + position
            titles = f"{attack}\n{outcome}", inputs
        pixels = None if facts["empty"] else stored["tiles"][index]
        tiles[place] = Tile(pixels, titles[0], (titles[1], *panel.blends)[position], facts)
    return _sheet(tiles)


def _sheet(tiles: Mapping[Place, Tile]) -> Drawing:
    """Lay the tiles out in a grid, with the titles at its edges."""
    room = max(
        int(canvas.panel_width(tiles) * canvas.CHARACTER_POINTS_PER_INCH / canvas.font_scaled(6)), 3
    )
    captions = {place: _prediction_text(tile, room) for place, tile in tiles.items()}
    lines = max(len(caption.splitlines()) for caption in captions.values())
    figure, axes = canvas.grid(tiles, aspect=1, headroom=0.08 + 0.1 * lines)
    for place, tile in tiles.items():
        if tile.pixels is None:
            axes[place].imshow(np.full((1, 1, 3), 0.9))
            axes[place].text(
                0, 0, "empty", ha="center", va="center", fontsize=canvas.font_scaled(6)
            )
        else:
            axes[place].imshow(tile.pixels, interpolation="none")
        axes[place].set(xticks=[], yticks=[], ylabel="" if place[1] else tile.row_title)
        axes[place].set_title(
            ""
            if place[0]
            else canvas.wrapped(
                tile.column_title.replace(" ", "\n"), 1.2 * canvas.panel_width(tiles)
            )
        )
        correct = tile.facts["prediction"] == tile.facts["label"]
        axes[place].set_xlabel(
            captions[place], color="black" if correct else WRONG_COLOUR, size=canvas.font_scaled(6)
        )
    rows = [
        canvas.panel_columns(place, tile.column_title) | tile.facts for place, tile in tiles.items()
    ]
    notes = ["Below each tile is the network's answer, with ✗ if it is wrong."]
    if any(tile.pixels is None for tile in tiles.values()):
        notes.append("An empty tile's mask has no channel.")
    return Drawing(figure, pd.DataFrame(rows), notes)


def _prediction_text(tile: Tile, room: int) -> str:
    """Return the prediction to print below a tile, wrapped to `room` characters a line."""
    if tile.pixels is None:
        return ""
    wrong = tile.facts["prediction"] != tile.facts["label"]
    return textwrap.fill("✗" * wrong + tile.facts["prediction"], room, max_lines=2, placeholder="…")

"""Example images, one column per panel, each with the network's answer."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from robustlens.datasets.images import read_rows
from robustlens.figures import canvas
from robustlens.figures.canvas import Drawing, Place
from robustlens.layouts import Examples
from robustlens.storage import open_hdf5, snapshot_group

WRONG_COLOUR = "#c62828"


def draw(panels: Mapping[Place, Examples]) -> Drawing:
    places = [(row, column) for (_, column), panel in panels.items() for row in range(panel.count)]
    figure, axes = canvas.grid(places, aspect=1, headroom=0.2)
    numbers = []
    for place, panel in panels.items():
        images, outcomes = _examples(panel)
        numbers.append(pd.DataFrame(canvas.locate(place, panel.title) | outcomes))
        axes[0, place[1]].set_title(panel.title.replace(" ", "\n"))
        for row, image in enumerate(images):
            label, answer = outcomes["label"][row], outcomes["prediction"][row]
            tile = axes[row, place[1]]
            tile.imshow(image, interpolation="none")
            tile.set(xticks=[], yticks=[], ylabel="" if place[1] else f"True: {label}")
            mark, colour = ("✓", "black") if answer == label else ("✗", WRONG_COLOUR)
            tile.set_xlabel(f"{answer} {mark}", color=colour, fontsize=7)
    return Drawing(figure, pd.concat(numbers))


def _examples(panel: Examples) -> tuple[NDArray[Any], dict[str, Any]]:
    first = slice(panel.count)
    with open_hdf5(panel.evaluation.path) as file, open_hdf5(panel.dataset.path) as dataset:
        stored, classes = file[snapshot_group(None)], dataset.attrs["classes"]
        ids = file["ids"][first]
        kind = "adversarial" if panel.attacked else "clean"
        outcomes = {
            "image": ids,
            "label": classes[file["labels"][first]],
            "prediction": classes[stored[f"{kind}_prediction"][first]],
        } | {norm: stored[norm][first] if panel.attacked else 0.0 for norm in ("linf", "l2")}
        images = (
            stored["images"][first] if panel.attacked else read_rows(dataset["test/pixels"], ids)
        )
    return images, outcomes

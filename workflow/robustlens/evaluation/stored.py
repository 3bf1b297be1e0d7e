"""Reads back from the disk the images that an evaluation's network saw."""

from pathlib import Path

import torch
from torch import Tensor

from robustlens.datasets.images import read_rows
from robustlens.runtime.hardware.devices import to_float_images
from robustlens.storage import open_hdf5, snapshot_group


def clean_and_attacked(
    evaluation: Path, dataset: Path, rows: slice = slice(None)
) -> tuple[Tensor, Tensor]:
    """Return an evaluation's clean and attacked images, both as floats (N, 3, H, W).

    If the evaluation had no attack, both are the clean images.
    """
    with open_hdf5(evaluation) as file, open_hdf5(dataset) as source:
        clean = to_float_images(
            torch.from_numpy(read_rows(source["test/pixels"], file["ids"][rows]))
        )
        stored = file[snapshot_group(None)].get("images")
        return clean, clean if stored is None else torch.from_numpy(stored[rows]).permute(
            0, 3, 1, 2
        )

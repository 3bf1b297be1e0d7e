"""The images that an evaluation's network saw, read back from the disk."""

from pathlib import Path

import torch
from torch import Tensor

from robustlens.datasets.images import read_rows
from robustlens.runtime.hardware.devices import to_float_images
from robustlens.storage import open_hdf5, snapshot_group


def clean_and_attacked(
    evaluation: Path, dataset: Path, rows: slice = slice(None)
) -> tuple[Tensor, Tensor]:
    """Float (N, 3, H, W) both. Without an attack they are the same."""
    with open_hdf5(evaluation) as file, open_hdf5(dataset) as source:
        clean = to_float_images(
            torch.from_numpy(read_rows(source["test/pixels"], file["ids"][rows]))
        )
        stored = file[snapshot_group(None)].get("images")
        return clean, clean if stored is None else torch.from_numpy(stored[rows]).permute(
            0, 3, 1, 2
        )

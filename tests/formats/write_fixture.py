"""Stores a few tiny results in today's format, for every later version to open.

    python tests/formats/write_fixture.py

Run it once for each new FORMAT_VERSION. The folders of earlier versions never change.
"""

import contextlib
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from robustlens import specs
from robustlens.datasets.images import Contents, write_dataset
from robustlens.pipeline.stages import job
from robustlens.storage import FORMAT_VERSION
from robustlens.training.run import loop as training


def coloured_squares(count, seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (count, 4, 4, 3), np.uint8)
    return pixels.repeat(8, 1).repeat(8, 2), np.arange(count) % 10


def train_one_epoch_of(model):
    save = training._save_epoch

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with (
        patch.object(training, "_save_epoch", save_and_stop),
        contextlib.suppress(KeyboardInterrupt),
    ):
        job.run(model)


def main():
    dataset = specs.Dataset("squares")
    contents = Contents(coloured_squares(16, 0), coloured_squares(12, 1), tuple("0123456789"))
    write_dataset(dataset.path, contents, dataset.to_json())
    recipe = specs.Recipe(2, 8, "cosine", 0.05, 0.9, 5e-4, 8, snapshots=False)
    model = specs.Model(dataset, "resnet-18-w2", recipe, specs.Objective(), 1)
    store = specs.Extraction(model, 12, 6)
    for spec in (model, specs.Evaluation(model, 12), store, specs.Comparison((store,), (store,))):
        job.run(spec)
    train_one_epoch_of(replace(model, seed=1))
    for unneeded in (*Path().rglob("000.safetensors"), *Path().rglob(".lock")):
        unneeded.unlink()


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"version-{FORMAT_VERSION}")
    folder.mkdir()
    with contextlib.chdir(folder):
        main()

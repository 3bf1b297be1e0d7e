"""Measures the time and memory of extraction and comparison, at one and at ten times the images.

    python tests/benchmarks/scaling.py

Each stage runs in a fresh process, and is timed after its imports. Each figure is the median of
three runs.
"""

import contextlib
import sys
import tempfile
import time
from importlib import import_module

import numpy as np
from isolation import in_a_fresh_process, peak_gibibytes

from robustlens import specs
from robustlens.datasets.images import Contents, write_dataset
from robustlens.pipeline.stages import train_model

ARCH, BATCH, FEW, MANY, REPEATS = "wrn-16-1", 256, 1024, 10_240, 3
LONGEST, LARGEST = 11, 1.2  # the ratios of time and of peak memory that must not be exceeded


def measure(spec):
    stage = import_module(f"robustlens.pipeline.stages.{spec.rule}")
    started = time.perf_counter()
    stage.run(spec)
    return time.perf_counter() - started, 1024 * peak_gibibytes()


def prepare(model):
    pixels = np.random.default_rng(0).integers(0, 256, (MANY, 32, 32, 3), np.uint8)
    labels = np.arange(MANY) % 10
    contents = Contents((pixels[:64], labels[:64]), (pixels, labels), tuple("0123456789"), True)
    write_dataset(model.dataset.path, contents, model.dataset.to_json())
    train_model.run(model)


def main():
    recipe = specs.Recipe(1, 32, "cosine", 0.01, 0.9, 0, 8)
    model = specs.Model(specs.Dataset("noise"), ARCH, recipe, specs.Objective(), 1)
    in_a_fresh_process(prepare, model)
    stores = [specs.Extraction(model, images, BATCH) for images in (FEW, MANY)]
    within = True
    for pair in (stores, [specs.Comparison((store,), (store,)) for store in stores]):
        runs = [[in_a_fresh_process(measure, spec) for spec in pair] for _ in range(REPEATS)]
        (short, small), (long, large) = np.median(runs, axis=0)
        print(
            f"{pair[0].rule}: {short:.2f} s to {long:.2f} s ({long / short:.1f}x), "
            f"{small:.0f} MiB to {large:.0f} MiB ({large / small - 1:+.1%})"
        )
        within &= long / short <= LONGEST and large / small < LARGEST
    return 0 if within else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.exit(main())

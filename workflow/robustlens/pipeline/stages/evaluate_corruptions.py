"""Evaluates one model on CIFAR-10-C or CIFAR-100-C."""

from robustlens.datasets.public.corruptions import CorruptedImages
from robustlens.errors import RobustlensError
from robustlens.evaluation.audits.corruptions import correct_under_corruptions
from robustlens.pipeline.stages.networks import load_network
from robustlens.runtime.progress import Progress
from robustlens.specs.audits import Corruptions
from robustlens.storage import create_hdf5


def run(spec: Corruptions) -> None:
    """Store whether the model classifies each corrupted image correctly."""
    images = CorruptedImages(spec.location, spec.images)
    if images.checksum() != spec.contents:
        raise RobustlensError(f"{spec.location} changed during this run. Run Snakemake again.")
    progress = Progress(spec.path.stem, len(images))
    correct = correct_under_corruptions(load_network(spec.model), images, progress.advance)
    with create_hdf5(spec.path, spec.to_json()) as file:
        file["correct"] = correct

"""Certifies one model by randomised smoothing.

Finished images are saved in a folder beside the output, so an interrupted job resumes.
"""

import shutil

from robustlens.datasets.batching import ImageSource
from robustlens.datasets.images import read_images
from robustlens.evaluation import Smoothing
from robustlens.evaluation.certification.certificates import Votes
from robustlens.evaluation.certification.smoothing import Certifier
from robustlens.pipeline.stages.networks import checked_class_count, load_network, resume_key
from robustlens.runtime.progress import Progress
from robustlens.specs.audits import Certification
from robustlens.storage import WEIGHTS, create_hdf5


def run(spec: Certification) -> None:
    """Classify noisy copies of each test image, and store the votes."""
    data = read_images(spec.model.dataset.path, "test", spec.images, spec.first)
    network, folder = load_network(spec.model), spec.path.with_suffix(".unfinished")
    checked_class_count(spec.model, network, data)
    origin = resume_key(spec, spec.model.folder / WEIGHTS, data)
    smoothing = Smoothing(spec.sigma, spec.samples, spec.alpha)
    certifier = Certifier(smoothing, folder=folder, origin=origin)
    progress = Progress(spec.path.stem, len(data.ids))
    batches = list(certifier.batches(network, ImageSource.of(data), on_image=progress.advance))
    with create_hdf5(spec.path, spec.to_json()) as file:
        Votes.joined(batches).write(file)
        file["ids"] = data.ids
    shutil.rmtree(folder)

"""Audits one model's robustness.

Finished attacks are saved in a folder beside the output, so an interrupted audit resumes.
"""

import shutil

from robustlens.datasets.batching import ImageSource
from robustlens.datasets.images import read_images
from robustlens.evaluation.audits.auditor import Auditor
from robustlens.evaluation.audits.records import AuditRecord
from robustlens.evaluation.audits.threats import further_attack
from robustlens.evaluation.citation import weights_hash
from robustlens.pipeline.stages.networks import checked_class_count, load_network, resume_key
from robustlens.runtime.plugins import keywords_of
from robustlens.runtime.progress import Progress
from robustlens.specs.audits import Audit
from robustlens.storage import WEIGHTS, create_hdf5


def run(spec: Audit) -> None:
    """Run the audit's attacks on the test images, and store each image's outcome."""
    data = read_images(spec.model.dataset.path, "test", spec.images, spec.first)
    network, folder = load_network(spec.model), spec.path.with_suffix(".unfinished")
    has_class_names = checked_class_count(spec.model, network, data) == len(data.classes)
    origin = resume_key(spec, spec.model.folder / WEIGHTS, data)
    threat = spec.norm, spec.eps
    attacks = [
        further_attack(attack.name, *threat, **keywords_of(attack.settings))
        for attack in spec.attacks
    ]
    auditor = Auditor(*threat, spec.effort, 0, folder, origin, attacks, spec.pixels)
    progress, batches = Progress(spec.path.stem, len(data.ids)), []
    for batch in auditor.batches(network, ImageSource.of(data)):
        batches.append(batch)
        progress.advance(len(batch.labels))
    with create_hdf5(spec.path, spec.to_json()) as file:
        AuditRecord.joined(batches).write(file)
        file["ids"], file.attrs["class_names"] = data.ids, data.classes if has_class_names else ()
        file.attrs["weights"] = weights_hash(network)
    shutil.rmtree(folder)

"""Per-image results of one attack on one model. Adversarial test images are kept for extraction."""

from dataclasses import asdict

import numpy as np
from torch import Tensor

from robustlens import attacks
from robustlens.datasets.images import read_images
from robustlens.evaluation.accuracy import evaluate
from robustlens.models.checkpoints import load_model
from robustlens.progress import Progress
from robustlens.runtime import best_device, channels_last
from robustlens.specs import Evaluation
from robustlens.storage import create_hdf5, snapshot_group, snapshot_path


def run(spec: Evaluation) -> None:
    data = read_images(spec.model.dataset.path, spec.split, spec.images)
    attack = attacks.make(**asdict(spec.attack)) if spec.attack else None
    epochs = spec.epochs or (None,)
    progress = Progress(spec.path.stem, len(epochs) * len(data.ids))
    with create_hdf5(spec.path, spec.to_json()) as file:
        file.attrs.update(dataset_checksum=data.checksum, split=spec.split)
        file.update(ids=data.ids, labels=data.labels)

        def keep(rows: slice, adversarial: Tensor) -> None:
            if (
                spec.split == "test"
            ):  # float32 channels-last: rounding would undo part of the attack
                stored = group.require_dataset("images", data.pixels.shape, np.float32)
                stored[rows] = adversarial.permute(0, 2, 3, 1).cpu().numpy()
            progress.advance(len(adversarial))

        for epoch in epochs:
            network = load_model(snapshot_path(spec.model.folder, epoch))
            group = file.create_group(snapshot_group(epoch))
            group.update(evaluate(channels_last(network, best_device()), data, attack, keep))

"""A RobustBench checkpoint, stored as ours once it reaches its published clean accuracy."""

import json
from pathlib import Path

from robustlens.datasets.images import read_images
from robustlens.errors import RobustlensError
from robustlens.evaluation.accuracy import evaluate
from robustlens.models.checkpoints import network_from
from robustlens.models.robustbench import read_checkpoint
from robustlens.models.tensor_files import write_tensors
from robustlens.runtime import best_device, channels_last
from robustlens.specs import ImportedModel
from robustlens.stages.download_checkpoint import obtain
from robustlens.storage import WEIGHTS, stamp, write_receipt

TOLERANCE = 0.1  # points; hardware flips a few of the 10,000 predictions, a wrong network far more


def run(spec: ImportedModel, data_dir: Path | None) -> None:
    path = obtain(spec.checkpoint, data_dir)
    network = network_from(read_checkpoint(path, spec.arch), spec.arch, spec.mean, spec.std, path)
    test = read_images(spec.dataset.path, "test")
    outcome = evaluate(channels_last(network, best_device()), test, None)
    accuracy = 100 * float((outcome["clean_prediction"] == test.labels).mean())
    if abs(accuracy - spec.clean_accuracy) > TOLERANCE + 1e-9:
        raise RobustlensError(
            f"{path} classifies {accuracy:.2f}% of the test images correctly, but {spec.key} is "
            f"published at {spec.clean_accuracy:.2f}%. Replace the file, or check its arch, mean "
            "and std under robustbench.models."
        )
    metadata = stamp(spec.to_json()) | {
        "arch": spec.arch,
        "standardize": json.dumps([spec.mean, spec.std]),
        "clean_accuracy": f"{accuracy:.2f}",
    }
    write_tensors(spec.folder / WEIGHTS, network.state_dict(), metadata)
    write_receipt(spec.path, spec.to_json())

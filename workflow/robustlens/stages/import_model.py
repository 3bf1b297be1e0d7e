"""A RobustBench checkpoint, stored as ours once it reaches its published clean accuracy."""

import json
from pathlib import Path

from robustlens.datasets.images import read_images
from robustlens.downloads import download
from robustlens.errors import RobustlensError
from robustlens.evaluation.accuracy import evaluate
from robustlens.models.checkpoints import network_from
from robustlens.models.robustbench import read_checkpoint
from robustlens.models.tensor_files import write_tensors
from robustlens.runtime import best_device, channels_last
from robustlens.specs import RESULTS, ImportedModel
from robustlens.storage import WEIGHTS, stamp, write_receipt

DRIVE_URL = "https://drive.usercontent.google.com/download?id={}&export=download&confirm=t"
TOLERANCE = 0.1  # points; hardware flips a few of the 10,000 predictions, a wrong network far more


def run(spec: ImportedModel, data_dir: Path | None) -> None:
    path = _checkpoint(spec, data_dir)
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


def _checkpoint(spec: ImportedModel, data_dir: Path | None) -> Path:
    relative = Path("cifar10", spec.threat, f"{spec.key}.pt")
    for folder in (data_dir, data_dir / "models") if data_dir else ():
        if (folder / relative).exists():
            return folder / relative
    home = f"DIR/models/{relative}, then add --config data_dir=DIR"
    # RobustBench publishes no checksums: the accuracy check stands in for one.
    path = download(DRIVE_URL.format(spec.drive_id), None, RESULTS / "downloads" / relative, home)
    try:
        read_checkpoint(path, spec.arch)
    except RobustlensError:
        path.unlink()  # over its quota, Drive sends a web page, which must not block the next try
        raise
    return path

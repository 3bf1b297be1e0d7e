"""Make sure that a RobustBench checkpoint is at hand. The output is only a receipt."""

from pathlib import Path

from robustlens.errors import RobustlensError
from robustlens.models.robustbench import read_checkpoint
from robustlens.models.weight_files import NoCheckpointError
from robustlens.specs import RESULTS, Checkpoint
from robustlens.storage import write_receipt
from robustlens.storage.downloads import download

DRIVE_URL = "https://drive.usercontent.google.com/download?id={}&export=download&confirm=t"


def run(spec: Checkpoint, data_dir: Path | None) -> None:
    obtain(spec, data_dir)
    write_receipt(spec.path, spec.to_json())


def obtain(spec: Checkpoint, data_dir: Path | None) -> Path:
    relative = Path("cifar10", spec.threat, f"{spec.key}.pt")
    for folder in (data_dir, data_dir / "models") if data_dir else ():
        if (folder / relative).exists():
            return folder / relative
    home = f"DIR/models/{relative}, then add --config data_dir=DIR"
    url = DRIVE_URL.format(spec.drive_id)
    # RobustBench publishes no checksums: the accuracy check stands in for one.
    path = download([url], None, RESULTS / "downloads" / relative, home)
    try:
        read_checkpoint(path)
    except NoCheckpointError as error:
        path.unlink()  # over its quota, Drive sends a web page, which must not block the next try
        raise RobustlensError(
            f"{url} sent no checkpoint, but perhaps a web page about its quota. Try again later, "
            f"or fetch it in a browser and save it as {home}."
        ) from error
    return path

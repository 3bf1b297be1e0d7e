"""Downloads RobustBench's WideResNet checkpoints, and translates their layer names to ours."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from robustlens.errors import RobustlensError
from robustlens.models.loading.weight_files import NoCheckpointError, read_weights
from robustlens.storage.downloads import download

DRIVE_URL = "https://drive.usercontent.google.com/download?id={}&export=download&confirm=t"
# Tensors with these names are dropped. The config holds the mean and std, as files may omit them.
STANDARDISATION = ("mu", "sigma", "mean", "std")
NEVER_READ = "sub_block1."  # a block in some checkpoints that the forward pass never uses

DEEPMIND_NAMES = (
    (r"^init_conv\.", "conv1."),
    (r"^batchnorm\.", "bn1."),
    (r"^logits\.", "fc."),
    (r"^layer\.0\.block\.", "block1.layer."),
    (r"^layer\.1\.block\.", "block2.layer."),
    (r"^layer\.2\.block\.", "block3.layer."),
    (r"\.batchnorm_0\.", ".bn1."),
    (r"\.batchnorm_1\.", ".bn2."),
    (r"\.conv_0\.", ".conv1."),
    (r"\.conv_1\.", ".conv2."),
    (r"\.shortcut\.", ".convShortcut."),
)


def obtain(key: str, threat: str, drive_id: str, folders: Sequence[Path], downloads: Path) -> Path:
    """Find a checkpoint in one of `folders`, laid out as RobustBench does, or else download it."""
    relative = Path("cifar10", threat, f"{key}.pt")
    for folder in folders:
        if (folder / relative).exists():
            return folder / relative
    home = f"DIR/models/{relative}, where DIR is data_dir or, for load_model, the working directory"
    url = DRIVE_URL.format(drive_id)
    # RobustBench publishes no checksums, so the pipeline checks the model's accuracy instead.
    path = download([url], None, downloads / relative, home)
    try:
        read_checkpoint(path)
    except NoCheckpointError as error:
        # Over its quota, Google Drive sends a web page, which must not block the next download.
        path.unlink()
        raise RobustlensError(
            f"{url} sent no checkpoint, but perhaps a web page about its quota. Try again later, "
            f"or fetch it in a browser and save it as {home}."
        ) from error
    return path


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    """Return a checkpoint's tensors, without wrapper prefixes and standardisation constants."""
    weights, _ = read_weights(path)
    named = {
        key.removeprefix("module.").removeprefix("model."): tensor
        for key, tensor in weights.items()
    }
    return {name: tensor for name, tensor in named.items() if name not in STANDARDISATION}


def under_our_names(weights: Mapping[str, Tensor], arch: str) -> dict[str, Tensor]:
    """Rename a checkpoint's tensors to the layer names of `arch`, and drop the unused block."""
    renamed = {}
    for name, tensor in weights.items():
        for pattern, replacement in DEEPMIND_NAMES if arch.startswith("dm-") else ():
            name = re.sub(pattern, replacement, name)
        if not name.startswith(NEVER_READ):
            renamed[name] = tensor
    return renamed

"""RobustBench's WideResNet checkpoints, under our layer names."""

import pickle
import re
import zipfile
from pathlib import Path

import torch
from torch import Tensor

from robustlens.errors import RobustlensError

# Never read by a forward pass, or (mu, sigma) kept in the configuration because files omit them.
UNUSED = re.compile(r"sub_block1\..*|mu|sigma|mean|std")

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


def read_checkpoint(path: Path, arch: str) -> dict[str, Tensor]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, zipfile.BadZipFile, RuntimeError, EOFError, OSError) as error:
        raise RobustlensError(
            f"{path} is no checkpoint of plain tensors: it may be cut short, or a web page saved "
            "in its place. Download it again."
        ) from error
    weights = {}
    for key, tensor in content.get("state_dict", content).items():
        name = key.removeprefix("module.").removeprefix("model.")
        for pattern, replacement in DEEPMIND_NAMES if arch.startswith("dm-") else ():
            name = re.sub(pattern, replacement, name)
        if not UNUSED.fullmatch(name):
            weights[name] = tensor
    return weights

"""RobustBench's WideResNet checkpoints, under our layer names."""

import re
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from robustlens.models.weight_files import read_weights

STANDARDISATION = ("mu", "sigma", "mean", "std")  # kept in the config, because files omit them
NEVER_READ = "sub_block1."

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


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    weights, _ = read_weights(path)
    named = {
        key.removeprefix("module.").removeprefix("model."): one for key, one in weights.items()
    }
    return {name: tensor for name, tensor in named.items() if name not in STANDARDISATION}


def under_our_names(weights: Mapping[str, Tensor], arch: str) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in weights.items():
        for pattern, replacement in DEEPMIND_NAMES if arch.startswith("dm-") else ():
            name = re.sub(pattern, replacement, name)
        if not name.startswith(NEVER_READ):
            renamed[name] = tensor
    return renamed

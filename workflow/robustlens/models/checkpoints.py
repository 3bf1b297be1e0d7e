"""Networks from stored weights."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.models.architectures import build
from robustlens.models.names import check_architecture
from robustlens.models.tensor_files import read_tensors


def load_model(path: str | Path, arch: str | None = None) -> nn.Module:
    """The network in a safetensors file, on the CPU and in evaluation mode.

    `arch`, such as "wrn-16-1", may be left out for weights that robustlens wrote.
    """
    weights, metadata = read_tensors(Path(path))
    stored = metadata.get("arch")
    if arch and stored and check_architecture(arch) != stored:
        # The forms of WRN have the same tensors, so strict loading would not notice.
        raise RobustlensError(f"{path} holds {stored}, not {arch}. Leave arch out.")
    arch = arch or stored
    if arch is None:
        raise RobustlensError(f"{path} does not name its architecture. Pass arch='wrn-28-10', say.")
    mean, std = json.loads(metadata.get("standardize", "[null, null]"))
    return network_from(weights, arch, mean, std, origin=Path(path))


def network_from(
    weights: Mapping[str, Tensor],
    arch: str,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    origin: Path,
) -> nn.Module:
    """Load strictly: every tensor must be present and of its shape, and none left over."""
    classes = len(weights["fc.weight"]) if "fc.weight" in weights else 10
    with torch.random.fork_rng([]):
        network = build(arch, classes, mean, std)
    # Older checkpoints lack batch norm's step counter, which evaluation never reads.
    expected = network.state_dict()
    counters = {key: value for key, value in expected.items() if key.endswith("batches_tracked")}
    weights = counters | dict(weights)
    faults = {
        "missing": expected.keys() - weights.keys(),
        "unexpected": weights.keys() - expected.keys(),
        "of another shape": {
            key for key in expected if key in weights and weights[key].shape != expected[key].shape
        },
    }
    if found := [
        f"{len(keys)} {fault} ({', '.join(sorted(keys)[:3])})"
        for fault, keys in faults.items()
        if keys
    ]:
        raise RobustlensError(
            f"{origin} does not fit {arch}. Tensors: {'; '.join(found)}. Check the architecture."
        )
    network.load_state_dict(weights)
    return network.eval()

"""Separates a network's own tensors from the rest of what a training framework saved."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from robustlens.errors import RobustlensError
from robustlens.models.loading.weight_files import are_same

State = dict[str, Tensor]

DEEPEST_WRAPPER = 5  # the most parts in a wrapper's prefix; "module.model." has two
# Counters and the state of losses and metrics do not affect the network, so they are ignored.
INERT = re.compile(r"(^|\.)(n_averaged$|(criterion|\w*loss\w*|\w*metrics?\w*)\.)")
STANDARDISATION = {
    "mean": re.compile(r"(^|[._])(mean|mu)$"),
    "std": re.compile(r"(^|[._])(std|sigma)$"),
}


@dataclass(frozen=True)
class SplitState:
    """Holds a checkpoint's tensors, split by whether they belong to the network.

    `others` are the tensors that have no place in the network, but may change what the saved model
    computed.
    """

    weights: State
    others: State
    standardisation: dict[str, list[float]]  # the "mean" and "std" that a wrapper applied


def split_state_dict(
    stored: Mapping[str, Tensor],
    expected: Mapping[str, Tensor],
    file: Path,
    rename: Callable[[State], State] = dict,
) -> SplitState:
    """Split `stored` into the network's weights, its input standardisation and any other tensors.

    `expected` is the network's state dict. Wrappers add a prefix to its names, so the network is
    taken to lie under the prefix that matches the most of them. `rename` translates the names under
    a prefix before they are compared.
    """
    names = {_uncompiled(key): key for key in expected}
    plain = {_uncompiled(key): tensor for key, tensor in stored.items()}
    paths = [key.split(".")[:-1][:DEEPEST_WRAPPER] for key in plain]
    prefixes = {
        "".join(f"{name}." for name in path[:n]) for path in paths for n in range(len(path) + 1)
    }

    def under(prefix: str) -> State:
        inner = {
            key[len(prefix) :]: tensor for key, tensor in plain.items() if key.startswith(prefix)
        }
        return {names.get(key, key): tensor for key, tensor in rename(inner).items()}

    def fit(state: State) -> int:
        return len(state.keys() & expected.keys())

    states = {prefix: under(prefix) for prefix in sorted(prefixes | {""})}
    most = max(map(fit, states.values()))
    chosen = [prefix for prefix, state in states.items() if fit(state) == most] if most else [""]
    first, *copies = (
        {key: tensor for key, tensor in states[prefix].items() if key in expected}
        for prefix in chosen
    )
    if not all(are_same(first, copy) for copy in copies):
        raise RobustlensError(
            f"{file} holds several sets of weights ({', '.join(chosen[:5])}). Save the one that "
            "you mean with torch.save."
        )
    others = {key: tensor for key, tensor in plain.items() if not key.startswith(tuple(chosen))}
    others |= {key: tensor for key, tensor in states[chosen[0]].items() if key not in expected}
    others = {key: tensor for key, tensor in others.items() if not INERT.search(key)}
    standardisation = {}
    for name, pattern in STANDARDISATION.items():
        statistics = {
            key: tensor for key, tensor in others.items() if _is_statistic(key, tensor, pattern)
        }
        if len(values := {tuple(tensor.flatten().tolist()) for tensor in statistics.values()}) == 1:
            standardisation[name] = list(values.pop())
            others = {key: tensor for key, tensor in others.items() if key not in statistics}
    return SplitState(first, others, standardisation)


def _uncompiled(key: str) -> str:
    """Remove the prefix that torch.compile adds to a tensor's name."""
    return key.replace("_orig_mod.", "")


def _is_statistic(key: str, tensor: Tensor, pattern: re.Pattern[str]) -> bool:
    """Return whether a tensor looks like the input's mean or std, and not a batch norm's."""
    is_per_channel = tensor.numel() in (1, 3) and 0 <= tensor.min() <= tensor.max() <= 1
    return bool(pattern.search(key) and "running_" not in key and is_per_channel)

"""A network's own tensors, among all that a trainer's wrappers saved with them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from robustlens.errors import RobustlensError
from robustlens.models.loading.weight_files import are_same

State = dict[str, Tensor]

DEEPEST_WRAPPER = 5
# Counters, and the state of losses and metrics.
INERT = re.compile(r"(^|\.)(n_averaged$|(criterion|\w*loss\w*|\w*metrics?\w*)\.)")
STANDARDISATION = {
    "mean": re.compile(r"(^|[._])(mean|mu)$"),
    "std": re.compile(r"(^|[._])(std|sigma)$"),
}


@dataclass(frozen=True)
class Sorted:
    """`others` may change what the network computes, and have no place in it."""

    weights: State
    others: State
    standardisation: dict[str, list[float]]  # the "mean" and "std" that a wrapper applied


def sort_out(
    stored: Mapping[str, Tensor],
    expected: Mapping[str, Tensor],
    file: Path,
    rename: Callable[[State], State] = dict,
) -> Sorted:
    """The network lies under whichever prefix has the most of its names."""
    names = {_uncompiled(key): key for key in expected}
    plain = {_uncompiled(key): tensor for key, tensor in stored.items()}
    parts = [key.split(".")[:-1][:DEEPEST_WRAPPER] for key in plain]
    prefixes = {
        "".join(f"{name}." for name in one[:n]) for one in parts for n in range(len(one) + 1)
    }

    def under(prefix: str) -> State:
        inner = {key[len(prefix) :]: one for key, one in plain.items() if key.startswith(prefix)}
        return {names.get(key, key): one for key, one in rename(inner).items()}

    def fit(state: State) -> int:
        return len(state.keys() & expected.keys())

    states = {prefix: under(prefix) for prefix in sorted(prefixes | {""})}
    most = max(map(fit, states.values()))
    chosen = [prefix for prefix, state in states.items() if fit(state) == most] if most else [""]
    first, *copies = (
        {key: one for key, one in states[prefix].items() if key in expected} for prefix in chosen
    )
    if not all(are_same(first, copy) for copy in copies):
        raise RobustlensError(
            f"{file} holds several sets of weights ({', '.join(chosen[:5])}). Save the one that "
            "you mean with torch.save."
        )
    others = {key: one for key, one in plain.items() if not key.startswith(tuple(chosen))}
    others |= {key: one for key, one in states[chosen[0]].items() if key not in expected}
    others = {key: one for key, one in others.items() if not INERT.search(key)}
    standardisation = {}
    for name, pattern in STANDARDISATION.items():
        found = {key: one for key, one in others.items() if _is_statistic(key, one, pattern)}
        if len(values := {tuple(one.flatten().tolist()) for one in found.values()}) == 1:
            standardisation[name] = list(values.pop())
            others = {key: one for key, one in others.items() if key not in found}
    return Sorted(first, others, standardisation)


def _uncompiled(key: str) -> str:
    return key.replace("_orig_mod.", "")


def _is_statistic(key: str, tensor: Tensor, pattern: re.Pattern[str]) -> bool:
    is_per_channel = tensor.numel() in (1, 3) and 0 <= tensor.min() <= tensor.max() <= 1
    return bool(pattern.search(key) and "running_" not in key and is_per_channel)

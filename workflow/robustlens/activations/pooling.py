"""What stands for an image where a layer gives a feature map or a sequence of tokens."""

import torch.nn.functional as F
from torch import Tensor, nn

from robustlens.activations import AUTO, POOLS
from robustlens.errors import RobustlensError, known_name


def chosen_pool(network: nn.Module, pool: str, averages: bool = False) -> str:
    """By its known name. `averages` says that the measure takes the mean over space anyway."""
    pool, modules = known_name("pool", pool, POOLS), list(network.modules())
    if pool == "cls" and any(getattr(one, "num_prefix_tokens", None) == 0 for one in modules):
        raise RobustlensError("This transformer has no class token. Use pool='mean'.")
    if averages:
        return "flatten" if pool == AUTO else pool
    is_transformer = any("attention" in type(one).__name__.lower() for one in modules)
    return pool if pool != AUTO else "unit-tokens" if is_transformer else "flatten"


def pooled_by(pool: str, output: Tensor) -> Tensor:
    """`output` is a vector, tokens (N, L, C) or a map (N, C, H, W). A map has no class token."""
    if pool == "flatten" or output.ndim not in (3, 4):
        return output
    output = output if output.element_size() >= 4 else output.float()
    if output.ndim == 4:
        return output if pool == "unit-tokens" else output.mean((2, 3))
    if pool == "unit-tokens":
        return F.normalize(output, dim=2)
    return output[:, 0] if pool == "cls" else output.mean(1)

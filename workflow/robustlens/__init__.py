"""What adversarial training does inside a neural network.

Names load on first use, so that parsing the Snakefile and drawing figures never import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from robustlens.errors import RobustlensError
from robustlens.version import __version__

if TYPE_CHECKING:
    from robustlens import attacks, similarity
    from robustlens.bottleneck.distillation import distill
    from robustlens.comparison import compare
    from robustlens.models.checkpoints import load_model

__all__ = [
    "RobustlensError",
    "__version__",
    "attacks",
    "compare",
    "distill",
    "load_model",
    "similarity",
]

_HOMES = {
    "distill": "robustlens.bottleneck.distillation",
    "compare": "robustlens.comparison",
    "load_model": "robustlens.models.checkpoints",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in ("attacks", "similarity"):
        return import_module(f"robustlens.{name}")
    raise AttributeError(f"module 'robustlens' has no attribute '{name}'")

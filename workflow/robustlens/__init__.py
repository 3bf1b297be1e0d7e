"""robustlens shows what adversarial training does inside a neural network.

Each public name is imported on first use, so that parsing the Snakefile and drawing figures never
import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from robustlens.errors import RobustlensError
from robustlens.version import __version__

if TYPE_CHECKING:
    from robustlens import attacks, similarity
    from robustlens.analyses.auditing import audit
    from robustlens.analyses.certification import certify
    from robustlens.analyses.comparison import compare
    from robustlens.analyses.distillation import distill
    from robustlens.analyses.evaluation import evaluate
    from robustlens.analyses.heads import probe, restrict, zero_shot
    from robustlens.analyses.image_loading import load_images
    from robustlens.analyses.many_models import compare_many
    from robustlens.analyses.named_models import load_model
    from robustlens.analyses.robustness import corruptions, curve, transfer
    from robustlens.analyses.stored import open_result
    from robustlens.analyses.training import train
    from robustlens.pipeline.inspection.evaluations import evaluations
    from robustlens.settings.loading import snakefile

__all__ = [
    "RobustlensError",
    "__version__",
    "attacks",
    "audit",
    "certify",
    "compare",
    "compare_many",
    "corruptions",
    "curve",
    "distill",
    "evaluate",
    "evaluations",
    "load_images",
    "load_model",
    "open_result",
    "probe",
    "restrict",
    "similarity",
    "snakefile",
    "train",
    "transfer",
    "zero_shot",
]

_DEFINING_MODULES = {
    "compare_many": "robustlens.analyses.many_models",
    "probe": "robustlens.analyses.heads",
    "restrict": "robustlens.analyses.heads",
    "zero_shot": "robustlens.analyses.heads",
    "certify": "robustlens.analyses.certification",
    "audit": "robustlens.analyses.auditing",
    "corruptions": "robustlens.analyses.robustness",
    "curve": "robustlens.analyses.robustness",
    "transfer": "robustlens.analyses.robustness",
    "compare": "robustlens.analyses.comparison",
    "distill": "robustlens.analyses.distillation",
    "evaluate": "robustlens.analyses.evaluation",
    "evaluations": "robustlens.pipeline.inspection.evaluations",
    "open_result": "robustlens.analyses.stored",
    "train": "robustlens.analyses.training",
    "load_images": "robustlens.analyses.image_loading",
    "load_model": "robustlens.analyses.named_models",
    "snakefile": "robustlens.settings.loading",
}


def __getattr__(name: str) -> Any:
    if name in _DEFINING_MODULES:
        return getattr(import_module(_DEFINING_MODULES[name]), name)
    if name in ("attacks", "similarity"):
        return import_module(f"robustlens.{name}")
    raise AttributeError(f"module 'robustlens' has no attribute '{name}'")

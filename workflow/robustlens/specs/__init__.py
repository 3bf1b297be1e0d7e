"""Defines the specs, which are frozen descriptions of everything that is costly to compute.

A result's path follows from its spec alone. The defaults in these classes are part of the stored
format, so changing a default would give old results a new meaning. So would renaming a class or a
field.
"""

from robustlens.specs.attacks import Attack
from robustlens.specs.datasets import OFFICIAL, Dataset, Fitting, OwnImages, Source
from robustlens.specs.measurements import (
    Comparison,
    Distillation,
    Embedding,
    Evaluation,
    Extraction,
    Inversion,
    ModelComparison,
)
from robustlens.specs.networks import (
    TRAINING_REVISION,
    Checkpoint,
    Freeze,
    ImportedModel,
    Model,
    Network,
    Objective,
    OwnModel,
    Recipe,
    Start,
)
from robustlens.specs.results import DOCTORS_REPORT, RESULTS, Download, Result, with_upstream

__all__ = [
    "DOCTORS_REPORT",
    "OFFICIAL",
    "RESULTS",
    "TRAINING_REVISION",
    "Attack",
    "Checkpoint",
    "Comparison",
    "Dataset",
    "Distillation",
    "Download",
    "Embedding",
    "Evaluation",
    "Extraction",
    "Fitting",
    "Freeze",
    "ImportedModel",
    "Inversion",
    "Model",
    "ModelComparison",
    "Network",
    "Objective",
    "OwnImages",
    "OwnModel",
    "Recipe",
    "Result",
    "Source",
    "Start",
    "with_upstream",
]

"""The network that a training starts from."""

from pathlib import Path

import torch
from torch import nn

from robustlens.errors import RobustlensError
from robustlens.models import OWN
from robustlens.models.architectures import build
from robustlens.models.checkpoints import Standardisation, as_built
from robustlens.models.hub import contents_of
from robustlens.specs import Model, Start
from robustlens.specs.arguments import from_text
from robustlens.specs.credentials import revealed


def starting_network(spec: Model, classes: int) -> tuple[nn.Module, Standardisation]:
    """What no checkpoint sets is drawn from torch's own generator, as it is seeded now."""
    start = spec.start or Start()
    if not (start.factory or start.location):
        return build(spec.arch, classes, start.mean, start.std), (start.mean, start.std)
    path = Path(start.location) if start.location else None
    if path and contents_of(path) != start.contents:
        raise RobustlensError(f"{path} changed while this job was waiting. Run Snakemake again.")
    arch, arguments = None if spec.arch == OWN else spec.arch, revealed(from_text(start.arguments))
    return as_built(
        path, arch, start.factory, arguments, start.mean, start.std, torch.initial_seed()
    )

"""The network that a spec describes, on this job's device."""

import json

from torch import nn

from robustlens.errors import RobustlensError
from robustlens.models.checkpoints import load_model
from robustlens.models.factory_code import code_hash
from robustlens.runtime.devices import best_device, channels_last
from robustlens.specs import Network, OwnModel
from robustlens.storage import snapshot_path


def load_network(spec: Network, epoch: int | None = None) -> nn.Module:
    weights = snapshot_path(spec.folder, epoch)
    if isinstance(spec, OwnModel) and spec.factory:
        check_factory_unchanged(spec)
        network = load_model(weights, factory=spec.factory, arguments=json.loads(spec.arguments))
        return network.to(best_device())
    return channels_last(load_model(weights), best_device())


def check_factory_unchanged(spec: OwnModel) -> None:
    if spec.factory and code_hash(spec.factory, json.loads(spec.arguments)) != spec.code:
        raise RobustlensError(f"{spec.factory} was edited during this run. Run Snakemake again.")

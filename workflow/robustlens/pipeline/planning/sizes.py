"""Counts a network's weights, layers, operations and activations with torch.

The counts for the scales' networks are shipped, so that planning them never has to import torch.
"""

import json
import warnings
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from robustlens.identity.sources import importing_from_here
from robustlens.models import OWN, family_of
from robustlens.specs import Model, Network, OwnModel, Start
from robustlens.specs.arguments import from_text
from robustlens.specs.credentials import revealed

if TYPE_CHECKING:
    from torch import nn

SHIPPED = Path(__file__).with_name("sizes.json")  # `make release-record` writes it
FALLBACK_ARCH = "resnet-18"


@dataclass(frozen=True)
class Size:
    """A `Size` holds a network's counts. All but `weights` and `taps` are for one image."""

    weights: int
    taps: int  # the number of layers whose output can be recorded
    flops: int  # of a forward pass
    values: int  # in the outputs of all those layers together
    widest: int  # values in the largest layer's output
    last: int  # values in the last feature map
    # The bytes that a float32 pass saves for its backward pass. These are the fields of
    # `runtime.hardware.footprint.Footprint`.
    saved: int
    saved_between: int
    saved_in_a_block: int


@dataclass(frozen=True)
class UsersNetwork:
    """Describes a user's network: what `factory` builds, or the pretrained model at `location`."""

    factory: str | None
    arguments: str
    location: str


Architecture = str | UsersNetwork  # A string names one of our own architectures.


def architecture_of(model: Network) -> Architecture:
    """Return what is needed to build `model`: the name of our architecture, or a `UsersNetwork`."""
    origin = model.start if isinstance(model, Model) else model
    if model.arch != OWN or not isinstance(origin, Start | OwnModel):
        return model.arch
    return UsersNetwork(origin.factory, origin.arguments, "" if origin.factory else origin.location)


def network_of(subject: Architecture) -> "nn.Module":
    """Build the network that `subject` describes."""
    from robustlens.models.loading.checkpoints import build_and_load
    from robustlens.models.networks.building import build

    if isinstance(subject, str):
        return build(subject)
    arguments = revealed(from_text(subject.arguments))
    location = subject.location or None
    return build_and_load(location, None, subject.factory, arguments, None, None, is_final=False)[0]


def runnable_or_fallback(subject: Architecture, side: int) -> Architecture:
    """Return `subject`, or `FALLBACK_ARCH` for a user's network that cannot run here.

    Planning goes on in that case, and the network's own job reports what is wrong.
    """
    return subject if isinstance(subject, str) or _counted_or_none(subject, side) else FALLBACK_ARCH


@cache
def _counted_or_none(subject: UsersNetwork, side: int) -> Size | None:
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return count(subject, side)
    return None


@cache
def size_at(arch: Architecture, side: int) -> Size:
    """Return a network's size for images of `side` pixels, from the shipped counts if possible."""
    if isinstance(arch, UsersNetwork):
        return _counted_or_none(arch, side) or size_at(FALLBACK_ARCH, side)
    shipped = json.loads(SHIPPED.read_bytes()).get(f"{arch} at {side}")
    return Size(**shipped) if shipped else count(arch, side)


def count(arch: Architecture, side: int) -> Size:
    """Count a network's size by running one image of `side` pixels through it.

    Our own architectures are built on the meta device, which tracks shapes and computes nothing.
    """
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from robustlens.activations.selection import chosen_modules
    from robustlens.runtime.hardware.footprint import footprint
    from robustlens.runtime.reading.inputs import with_accepted_channels
    from robustlens.runtime.reading.outputs import main_tensor

    outputs = []
    with torch.device("meta" if isinstance(arch, str) else "cpu"), importing_from_here():
        network = network_of(arch).eval()
        if isinstance(arch, str):
            channels, side = family_of(arch).only_takes or (3, side)
            image = torch.empty(1, channels, side, side)
        else:
            image = with_accepted_channels(network, torch.zeros(1, 3, side, side))
        saved = footprint(network, network, image)
        for layer in chosen_modules(network, None).values():
            layer.register_forward_hook(
                lambda _layer, _inputs, output: outputs.append(main_tensor(output))
            )
        with FlopCounterMode(display=False) as counter:
            network(image)
    shapes = [output.shape for output in outputs if output is not None]
    values = [shape.numel() for shape in shapes]
    maps = [shape.numel() for shape in shapes if shape[2:].numel() > 1]
    weights = sum(map(torch.numel, network.parameters()))
    counts = len(shapes), counter.get_total_flops(), sum(values), max(values), (maps or values)[-1]
    return Size(weights, *counts, *astuple(saved))

"""Tests Equation 11 of Kim et al. 2021, a Taylor expansion of the logits.

Its variable is the noise on the non-robust channels.
"""

import torch
from torch import Tensor

from robustlens.bottleneck.split import Head


def expansion_errors(
    features: Tensor, head: Head, noise: Tensor, robust: Tensor, scales: tuple[float, ...]
) -> Tensor:
    """Return the Euclidean errors (N, scales, 2) of the logits' expansion to orders zero and one.

    `head` is the rest of the network after `features`. `noise` (N, C) is a normal draw at each
    channel's fitted noise level, and the mask `robust` (N, C) marks the robust channels. Each of
    `scales` multiplies the non-robust part of the noise.
    """
    centre = features + (noise * robust)[..., None, None]
    offset = (noise * ~robust)[..., None, None].expand_as(features).contiguous()
    logits, derivative = torch.autograd.functional.jvp(head, centre, offset)
    errors = []
    for scale in scales:
        change = head(centre + scale * offset) - logits
        errors.append(torch.stack([change, change - scale * derivative], dim=1).norm(dim=2))
    return torch.stack(errors, dim=1)

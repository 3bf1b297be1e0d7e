"""Equation 11 of Kim et al. 2021: the logits, expanded to first order in the non-robust noise."""

import torch
from torch import Tensor

from robustlens.bottleneck.split import Head


def expansion_errors(
    features: Tensor, head: Head, noise: Tensor, robust: Tensor, scales: tuple[float, ...]
) -> Tensor:
    """Euclidean errors (N, scales, 2) of the logits, without and with the first-order term.

    `noise` is sigma times a standard normal draw, (N, C). `scales` multiply its non-robust part.
    """
    centre = features + (noise * robust)[..., None, None]
    offset = (noise * ~robust)[..., None, None].expand_as(features).contiguous()
    logits, slope = torch.autograd.functional.jvp(head, centre, offset)
    errors = []
    for scale in scales:
        change = head(centre + scale * offset) - logits
        errors.append(torch.stack([change, change - scale * slope], dim=1).norm(dim=2))
    return torch.stack(errors, dim=1)

"""The tensor that matters in whatever a module returns."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from robustlens.errors import RobustlensError


def main_tensor(output: Any) -> Tensor | None:
    """The output's `logits` if it has any, and else its first tensor, however deeply nested."""
    if isinstance(output, Tensor):
        return output
    if (logits := _named_logits(output)) is not None:
        return logits
    parts = (
        output if isinstance(output, Mapping | list | tuple) else getattr(output, "__dict__", ())
    )
    found = map(main_tensor, parts.values() if isinstance(parts, Mapping) else parts)
    return next((tensor for tensor in found if tensor is not None), None)


def logits_of(output: Any) -> Tensor:
    """Without a name, only a tuple's first place is trusted: a dict's may hold features."""
    first = output[0] if isinstance(output, list | tuple) and output else output
    logits = _named_logits(output)
    logits = first if logits is None else logits
    if isinstance(logits, Tensor) and logits.ndim == 2 and logits.shape[1] > 1:
        return logits
    found = tuple(logits.shape) if isinstance(logits, Tensor) else type(output).__name__
    raise RobustlensError(
        f"The model returns {found}, but this needs a classifier: logits (N, classes) for two "
        "classes or more, as a tensor, first in a tuple, or under the name `logits`."
    )


def is_channels_last(output: Tensor, images: Tensor) -> bool:
    """Swin and ConvNeXt pass maps (N, H, W, C). The images' proportions give that away."""
    if not output.ndim == images.ndim == 4:
        return False
    aspect = images.shape[3] / images.shape[2]
    _, first, second, third = output.shape
    rounding = 0 if aspect == 1 else max(aspect, 1)
    return abs(second - aspect * first) <= rounding < abs(third - aspect * second)


def _named_logits(output: Any) -> Tensor | None:
    found = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    return found if isinstance(found, Tensor) else None

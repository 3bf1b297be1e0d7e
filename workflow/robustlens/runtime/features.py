"""A model's embedding of an image: what its classifier reads, or else what it returns."""

from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.runtime.outputs import main_tensor


def output_and_features(model: nn.Module, images: Tensor, may_classify: bool) -> tuple[Any, Tensor]:
    """A classifier is a linear layer that comes last among several layers with weights."""
    latest: list[tuple[nn.Module, Any, Any]] = []

    def note(*call: Any) -> None:
        latest[:] = [*latest[-1:], call]

    with ExitStack() as hooks:
        for layer in model.modules() if may_classify else ():
            if next(layer.parameters(recurse=False), None) is not None and not any(
                layer.children()
            ):
                hooks.enter_context(layer.register_forward_hook(note))
        output = model(images)
    features = embedding_in(output)
    if len(latest) == 2 and isinstance(latest[1][0], nn.Linear):
        _, inputs, logits = latest[1]
        features = inputs[0] if logits.shape == features.shape and logits.ndim == 2 else features
    return output, features


def embedding_in(output: Any) -> Tensor:
    pooled = getattr(output, "pooler_output", None)
    found = pooled.flatten(1) if isinstance(pooled, Tensor) else main_tensor(output)
    if found is None:
        raise RobustlensError(f"The model returns {type(output).__name__}, and no tensor.")
    return found

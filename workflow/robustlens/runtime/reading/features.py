"""Finds a model's embedding: the input of its classifier layer, or else its output."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.runtime.reading.layout import is_leaf
from robustlens.runtime.reading.outputs import main_tensor, tensors_in
from robustlens.runtime.reading.traits import traits_of


def output_and_features(model: nn.Module, images: Tensor, may_classify: bool) -> tuple[Any, Tensor]:
    """Return the model's output and its embedding, which is the input of its classifier layer.

    A timm model names its classifier layer. In any other model, it is the last of several layers
    with weights, provided that this layer is linear or a 1x1 convolution, with one output for each
    logit. If the model has no classifier layer, or `may_classify` is false, the embedding is taken
    from its output. A known classifier is refused in that case.
    """
    named = _named_classifier(model) if may_classify else []
    calls: list[tuple[nn.Module, Any, Any]] = []

    def note(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        calls[:] = [*calls[-1:], (layer, inputs, output)]

    with ExitStack() as hooks:
        for layer in named or filter(_has_own_weights, model.modules() if may_classify else ()):
            hooks.enter_context(layer.register_forward_hook(note))
        output = model(images)
    if named and calls:
        # A distilled transformer has two classifiers, and timm gives the mean of their inputs.
        features = torch.stack([inputs[0] for _, inputs, _ in calls[-len(named) :]]).mean(0)
        return output, features.flatten(1) if features.shape[2:].numel() == 1 else features
    if len(calls) == 2 and _gives_logits(calls[1][0], calls[1][2], output, model):
        return output, calls[1][1][0]
    if traits_of(model).is_classifier:
        raise RobustlensError(
            "This classifier does not end in a linear layer, so its embedding is unknown. Name the "
            "layer that you mean."
        )
    return output, embedding_in(output)


def _named_classifier(model: nn.Module) -> list[nn.Module]:
    """Return the classifier layers that a timm model names, or no layers for any other model."""
    getter = getattr(model, "get_classifier", None)
    layers = getter() if getter and type(model).__module__.startswith("timm.") else ()
    return list(layers) if isinstance(layers, tuple) else [layers]


def _has_own_weights(layer: nn.Module) -> bool:
    return is_leaf(layer) and next(layer.parameters(), None) is not None


def _gives_logits(layer: nn.Module, scores: Any, output: Any, model: nn.Module) -> bool:
    """Return whether `layer`, whose output is `scores`, looks like the model's classifier layer."""
    is_linear = isinstance(layer, nn.Linear) and scores.ndim == 2
    if not (is_linear or (isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1))):
        return False
    is_returned = any(part.numel() == scores.shape[:2].numel() for part in tensors_in(output))
    # A restricted model returns only some of its last layer's outputs.
    return is_returned or bool(traits_of(model).logits)


def embedding_in(output: Any) -> Tensor:
    """Return an encoder's pooled output if it has one, or else the first tensor of its output."""
    pooled = getattr(output, "pooler_output", None)
    embedding = pooled.flatten(1) if isinstance(pooled, Tensor) else main_tensor(output)
    if embedding is None:
        raise RobustlensError(f"The model returns {type(output).__name__}, and no tensor.")
    return embedding

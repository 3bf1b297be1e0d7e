"""Gives a pretrained network a new last layer, so that it can be trained on other classes."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from robustlens.errors import RobustlensError
from robustlens.runtime.modes import measuring
from robustlens.runtime.reading.classifier import classifying, count_classes
from robustlens.runtime.reading.features import embedding_in
from robustlens.runtime.reading.inputs import with_accepted_channels
from robustlens.runtime.reading.outputs import autograd_nodes_of
from robustlens.runtime.reading.traits import set_traits, traits_of

ADDED = "new_head"  # the name of the layer that is added to an encoder


def give_new_head(network: nn.Module, classes: Sequence[str], examples: Tensor) -> None:
    """Replace a classifier's last layer in place, or add a last layer to an encoder.

    The new layer's weights are drawn from torch's global generator.
    """
    traits = traits_of(network)
    if traits.is_encoder:
        with measuring(network), torch.no_grad():
            width = embedding_in(network(examples)).shape[1]
        network.add_module(ADDED, nn.Linear(width, len(classes)).to(examples.device))
        network.register_forward_hook(_through_added_layer)
    else:
        for name in _last_layers(network, examples):
            layer = _resized_layer(network.get_submodule(name), len(classes))
            network.set_submodule(name, layer.to(examples.device))
    names = tuple((name,) for name in classes)
    changes: dict[str, Any] = {"is_encoder": False, "is_classifier": True, "logits": ""}
    set_traits(network, replace(traits, classes=names, new_head=tuple(classes), **changes))
    if count_classes(network, examples) != len(classes):
        raise RobustlensError(
            f"The network does not end in a linear layer that could be replaced by one for "
            f"{len(classes)} classes. Give it such a layer yourself."
        )


def restore_new_head(network: nn.Module, metadata: Mapping[str, str]) -> None:
    """Give the network a new head if a checkpoint's `metadata` says that its training did so.

    The checkpoint's weights fit the network only after this.
    """
    if "new_head" in metadata:
        examples = with_accepted_channels(
            network, torch.zeros(2, 3, *json.loads(metadata["image_shape"]))
        )
        with torch.random.fork_rng([]):
            give_new_head(network, json.loads(metadata["new_head"]), examples)


def _through_added_layer(network: nn.Module, _inputs: Any, output: Any) -> Tensor:
    logits: Tensor = network.get_submodule(ADDED)(embedding_in(output))
    return logits


def _last_layers(network: nn.Module, examples: Tensor) -> list[str]:
    """Return the names of the linear or convolutional layers that produce the logits.

    No other such layer lies between these layers and the logits. DeiT has two of them.
    """
    layer_of: dict[Node | None, str] = {}

    def note(name: str) -> Any:
        return lambda _layer, _inputs, output: layer_of.__setitem__(output.grad_fn, name)

    with classifying(network, examples, [0] * len(examples)) as task, ExitStack() as hooks:
        for name, layer in network.named_modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                hooks.enter_context(layer.register_forward_hook(note(name)))
        with torch.enable_grad():
            logits = network(task.images.requires_grad_().clone())
    return sorted(
        layer_of[node] for node in autograd_nodes_of(logits, layer_of) if node in layer_of
    )


def _resized_layer(layer: Any, outputs: int) -> nn.Module:
    """Return a freshly initialised layer like `layer`, but with `outputs` outputs."""
    has_bias = layer.bias is not None
    if isinstance(layer, nn.Linear):
        return nn.Linear(layer.in_features, outputs, has_bias).train(layer.training)
    sizes = layer.kernel_size, layer.stride, layer.padding
    return nn.Conv2d(layer.in_channels, outputs, *sizes, bias=has_bias).train(layer.training)

"""Cuts a network at one layer, into the body before that layer and the head after it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError, unknown_name
from robustlens.models.fast_copies.streamlining import is_plain
from robustlens.models.networks.layers import PooledHead
from robustlens.runtime.reading.inputs import with_accepted_channels
from robustlens.runtime.reading.layout import channel_axes, named_layers

Head = Callable[[Tensor], Tensor]  # maps a feature map to logits


def own_heads(network: nn.Module) -> dict[str, PooledHead]:
    """Return the heads that one of our networks provides, keyed by the layer that they follow.

    A head runs only the rest of the network. Other networks provide none.
    """
    return getattr(network, "heads_after", {})


@dataclass
class Split:
    """A `Split` is a network cut at `layer`, whose output can be read or replaced.

    Use it within `classifying()`, where the network returns plain logits.
    """

    network: nn.Module
    layer: str
    # The first run finds out whether the network takes a single input channel, and whether the
    # layer's output has the layout (N, H, W, C).
    _is_grey: bool = False
    _has_channels_last: bool | None = None

    @classmethod
    def at(cls, network: nn.Module, layer: str | None) -> "Split":
        """Split `network` at the named layer, and refuse a name that the network does not have.

        None chooses the paper's layer, which is the last batch norm. A name such as "relu#2" means
        the second call of the module "relu".
        """
        layer = layer or next(iter(own_heads(network)), None)
        if layer is None:
            raise RobustlensError(
                "Name the layer whose channels are to be split. `robustlens layers` lists them."
            )
        names = [name for name in named_layers(network) if name]
        if layer.partition("#")[0] not in names:
            raise unknown_name("layer", layer, names)
        return cls(network, layer)

    def run(self, images: Tensor, replacement: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Run the network, and return the layer's output (N, C, H, W) and the logits.

        If `replacement` is given, the logits are computed from it in place of the layer's output.
        """
        if self._has_channels_last is None and not is_plain(self.network):
            self._learn_layout(images)
        features, logits = self._run(images, replacement)
        if features[0, 0].numel() < 2:
            raise self._not_a_feature_map(features)
        return features, logits

    @torch.no_grad()
    def _learn_layout(self, images: Tensor) -> None:
        self._is_grey = with_accepted_channels(self.network, images).shape[1] == 1
        self._has_channels_last = False
        axes = channel_axes(lambda probe: {self.layer: self._run(probe)[0]}, images)
        self._has_channels_last = axes[self.layer] == -1

    def _run(self, images: Tensor, replacement: Tensor | None = None) -> tuple[Tensor, Tensor]:
        images = images.mean(1, keepdim=True) if self._is_grey else images
        name, _, wanted_call = self.layer.partition("#")
        outputs: list[Tensor] = []
        calls = 0

        def intercept(_module: nn.Module, _inputs: Any, output: Any) -> Any:
            nonlocal calls
            calls += 1
            if str(calls) != (wanted_call or "1"):
                return output
            activation = output[0] if type(output) in (tuple, list) else output
            if not (
                isinstance(activation, Tensor)
                and activation.ndim in (3, 4)
                and len(activation) == len(images)
            ):
                raise self._not_a_feature_map(activation)
            # Tokens (N, L, C) are treated as a feature map of size L x 1.
            has_channels_last = self._has_channels_last or activation.ndim == 3
            shaped = activation if activation.ndim == 4 else activation[:, :, None]
            outputs.append(shaped.permute(0, 3, 1, 2) if has_channels_last else shaped)
            # Pass on a copy, so that an in-place ReLU cannot overwrite the output or `replacement`.
            passed = (outputs[0] if replacement is None else replacement).clone()
            passed = (
                passed.permute(0, 2, 3, 1).reshape(activation.shape).contiguous()
                if has_channels_last
                else passed
            )
            return passed if activation is output else type(output)([passed, *output[1:]])

        with named_layers(self.network)[name].register_forward_hook(intercept):
            logits = self.network(images.clone())
        if not outputs or (calls > 1 and not wanted_call):
            remedy = f"one of its calls, as '{name}#{calls}'" if calls else "another layer"
            raise RobustlensError(
                f"The forward pass calls '{name}' {calls} times. Choose {remedy}."
            )
        return outputs[0], logits

    def _not_a_feature_map(self, output: Any) -> RobustlensError:
        """Return the error for a layer whose output has no positions to take a variance over."""
        shape = tuple(output.shape[1:]) if isinstance(output, Tensor) else "no tensor"
        return RobustlensError(
            f"Layer '{self.layer}' gives {shape} per image, but the variance of a channel "
            "needs tokens, or a feature map larger than 1x1. Choose an earlier layer."
        )

    def body(self, images: Tensor) -> Tensor:
        """Return the layer's output for these images."""
        return self.run(images)[0]

    def head(self, images: Tensor) -> Head:
        """Return the function that maps the layer's output to the logits.

        Unless the network provides this head itself, each call runs the whole network on `images`
        and replaces the layer's output.
        """
        own_head = own_heads(self.network).get(self.layer)
        return own_head or (lambda features: self.run(images, features)[1])

"""A network cut at one layer, into the body before it and the head after it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from robustlens.errors import RobustlensError, unknown_name
from robustlens.models.fast_copies.streamlining import is_plain
from robustlens.models.networks.layers import PooledHead
from robustlens.runtime.reading.inputs import as_taken
from robustlens.runtime.reading.layout import channel_axes, named_layers

Head = Callable[[Tensor], Tensor]  # a feature map to logits


def own_heads(network: nn.Module) -> dict[str, PooledHead]:
    """The functions that run the rest of one of our networks, by the layer that they follow."""
    return getattr(network, "heads_after", {})


@dataclass
class Split:
    """It runs inside `classifying`, where the network returns bare logits."""

    network: nn.Module
    layer: str
    # The first run shows whether the network takes one channel, and the layer gives (N, H, W, C).
    _is_grey: bool = False
    _is_turned: bool | None = None

    @classmethod
    def at(cls, network: nn.Module, layer: str | None) -> "Split":
        """None is the paper's layer: the last batch norm. "relu#2" is a module's second call."""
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
        """The layer's output and the logits, which come from `replacement` if there is one."""
        if self._is_turned is None and not is_plain(self.network):
            self._learn_layout(images)
        features, logits = self._run(images, replacement)
        if features[0, 0].numel() < 2:
            raise self._no_map(features)
        return features, logits

    @torch.no_grad()
    def _learn_layout(self, images: Tensor) -> None:
        self._is_grey = as_taken(self.network, images).shape[1] == 1
        self._is_turned = False
        axes = channel_axes(lambda probe: {self.layer: self._run(probe)[0]}, images)
        self._is_turned = axes[self.layer] == -1

    def _run(self, images: Tensor, replacement: Tensor | None = None) -> tuple[Tensor, Tensor]:
        images = images.mean(1, keepdim=True) if self._is_grey else images
        name, _, wanted = self.layer.partition("#")
        outputs: list[Tensor] = []
        calls = 0

        def intercept(_module: nn.Module, _inputs: Any, output: Any) -> Any:
            nonlocal calls
            calls += 1
            if str(calls) != (wanted or "1"):
                return output
            found = output[0] if type(output) in (tuple, list) else output
            if not (
                isinstance(found, Tensor) and found.ndim in (3, 4) and len(found) == len(images)
            ):
                raise self._no_map(found)
            # Tokens (N, L, C) are taken for a map of L by 1.
            turned = self._is_turned or found.ndim == 3
            shaped = found if found.ndim == 4 else found[:, :, None]
            outputs.append(shaped.permute(0, 3, 1, 2) if turned else shaped)
            # A copy, so that an in-place ReLU overwrites neither.
            passed = (outputs[0] if replacement is None else replacement).clone()
            passed = (
                passed.permute(0, 2, 3, 1).reshape(found.shape).contiguous() if turned else passed
            )
            return passed if found is output else type(output)([passed, *output[1:]])

        with named_layers(self.network)[name].register_forward_hook(intercept):
            logits = self.network(images.clone())
        if not outputs or (calls > 1 and not wanted):
            remedy = f"one of its calls, as '{name}#{calls}'" if calls else "another layer"
            raise RobustlensError(
                f"The forward pass calls '{name}' {calls} times. Choose {remedy}."
            )
        return outputs[0], logits

    def _no_map(self, output: Any) -> RobustlensError:
        found = tuple(output.shape[1:]) if isinstance(output, Tensor) else "no tensor"
        return RobustlensError(
            f"Layer '{self.layer}' gives {found} per image, but the variance of a channel "
            "needs tokens, or a feature map larger than 1x1. Choose an earlier layer."
        )

    def body(self, images: Tensor) -> Tensor:
        return self.run(images)[0]

    def head(self, images: Tensor) -> Head:
        """Without a head of the network's own, each call is a whole pass over `images`."""
        own = own_heads(self.network).get(self.layer)
        return own or (lambda features: self.run(images, features)[1])

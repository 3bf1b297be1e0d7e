"""A network cut at one layer, into the body before it and the head after it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from torch import Tensor, nn

from robustlens.errors import RobustlensError, unknown_name
from robustlens.runtime.outputs import is_channels_last, logits_of

Head = Callable[[Tensor], Tensor]  # a feature map to logits


def own_heads(network: nn.Module) -> dict[str, Head]:
    """The functions that run the rest of one of our networks, by the layer that they follow."""
    return getattr(network, "heads_after", {})


@dataclass(frozen=True)
class Split:
    network: nn.Module
    layer: str

    @classmethod
    def at(cls, network: nn.Module, layer: str | None) -> "Split":
        """None is the paper's layer: the last batch norm. "relu#2" is a module's second call."""
        layer = layer or next(iter(own_heads(network)), None)
        if layer is None:
            raise RobustlensError(
                "Name the layer whose channels are to be split. `robustlens layers` lists them."
            )
        names = [name for name, _ in network.named_modules() if name]
        if layer.partition("#")[0] not in names:
            raise unknown_name("layer", layer, names)
        return cls(network, layer)

    def run(self, images: Tensor, replacement: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The layer's output and the logits, which come from `replacement` if there is one."""
        name, _, wanted = self.layer.partition("#")
        outputs: list[Tensor] = []
        calls = 0

        def intercept(_module: nn.Module, _inputs: Any, output: Any) -> Any:
            nonlocal calls
            calls += 1
            if str(calls) != (wanted or "1"):
                return output
            found = output[0] if type(output) in (tuple, list) else output
            turned = isinstance(found, Tensor) and is_channels_last(found, images)
            outputs.append(
                self._feature_map(found.permute(0, 3, 1, 2) if turned else found, images)
            )
            # A copy, so that an in-place ReLU overwrites neither.
            passed = (outputs[0] if replacement is None else replacement).clone()
            passed = passed.permute(0, 2, 3, 1).contiguous() if turned else passed
            return passed if found is output else type(output)([passed, *output[1:]])

        with self.network.get_submodule(name).register_forward_hook(intercept):
            logits = logits_of(self.network(images.clone()))
        if not outputs or (calls > 1 and not wanted):
            remedy = f"one of its calls, as '{name}#{calls}'" if calls else "another layer"
            raise RobustlensError(
                f"The forward pass calls '{name}' {calls} times. Choose {remedy}."
            )
        return outputs[0], logits

    def _feature_map(self, output: Any, images: Tensor) -> Tensor:
        is_map = isinstance(output, Tensor) and output.ndim == 4 and len(output) == len(images)
        if not is_map or output[0, 0].numel() < 2:
            found = tuple(output.shape[1:]) if isinstance(output, Tensor) else "no tensor"
            raise RobustlensError(
                f"Layer '{self.layer}' gives {found} per image, but the variance of a channel "
                "needs a feature map larger than 1x1. Choose an earlier layer."
            )
        return cast(Tensor, output)

    def body(self, images: Tensor) -> Tensor:
        return self.run(images)[0]

    def head(self, images: Tensor) -> Head:
        """Without a head of the network's own, each call is a whole pass over `images`."""
        own = own_heads(self.network).get(self.layer)
        return own or (lambda features: self.run(images, features)[1])

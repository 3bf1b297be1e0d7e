"""A network cut at one layer, into the body before it and the head after it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from robustlens.errors import RobustlensError, unknown_name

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
        """None is the paper's layer: the last batch norm, before its ReLU."""
        layer = layer or next(iter(own_heads(network)), None)
        if layer is None:
            raise RobustlensError("Name the layer whose channels are to be split, as layer='bn1'.")
        names = [name for name, _ in network.named_modules() if name]
        if layer not in names:
            raise unknown_name("layer", layer, names)
        return cls(network, layer)

    def run(self, images: Tensor, replacement: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The layer's output and the logits, which come from `replacement` if there is one."""
        outputs: list[Tensor] = []

        def intercept(_module: nn.Module, _inputs: Any, output: Any) -> Tensor:
            if not isinstance(output, Tensor) or output.ndim != 4 or output[0, 0].numel() < 2:
                found = tuple(output.shape[1:]) if isinstance(output, Tensor) else "no tensor"
                raise RobustlensError(
                    f"Layer '{self.layer}' gives {found} per image, but the variance of a channel "
                    "needs a feature map larger than 1x1. Choose an earlier layer."
                )
            outputs.append(output)
            # A copy, so that an in-place ReLU overwrites neither.
            return (output if replacement is None else replacement).clone()

        with self.network.get_submodule(self.layer).register_forward_hook(intercept):
            logits = self.network(images.clone())
        if len(outputs) != 1:
            raise RobustlensError(
                f"The forward pass calls '{self.layer}' {len(outputs)} times. "
                "Choose a layer that it calls once."
            )
        return outputs[0], logits

    def body(self, images: Tensor) -> Tensor:
        return self.run(images)[0]

    def head(self, images: Tensor) -> Head:
        """Without a head of the network's own, each call is a whole pass over `images`."""
        own = own_heads(self.network).get(self.layer)
        return own or (lambda features: self.run(images, features)[1])

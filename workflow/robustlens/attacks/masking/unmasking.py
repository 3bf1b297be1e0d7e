"""Wraps a model so that its predictions stay the same, but its gradient bypasses any masking.

This is the backward pass differentiable approximation (BPDA) of Athalye et al. 2018. It is applied
to torch's operations as they are called, so it needs no knowledge of the model's code.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

STEP_FUNCTIONS = {
    "round",
    "floor",
    "ceil",
    "trunc",
    "fix",
    "sign",
    "sgn",
    "floor_divide",
    "floordiv",
}
COMPARISONS = {"gt": 1, "ge": 1, "lt": -1, "le": -1}
CASTS = {"to", "type", "type_as", "float", "double", "half", "long", "int", "short", "byte"}
DIVISIONS = {"div", "truediv", "true_divide"}  # These turn integers into floats.
LAYERS = {"conv2d", "linear"}


class Unmasked(nn.Module):
    """Passes a model's gradient straight through rounding, comparisons, `detach` and `no_grad`.

    With `skips_preprocessing`, everything before the first layer has the gradient of the identity.
    With `skips_postprocessing`, the last linear layer's output is used as the logits.
    """

    def __init__(
        self, model: nn.Module, skips_preprocessing: bool, skips_postprocessing: bool
    ) -> None:
        super().__init__()
        self.model = model
        self._skips_before, self._skips_after = skips_preprocessing, skips_postprocessing

    def forward(self, images: Tensor) -> Tensor:
        with _StraightThrough(images if self._skips_before else None) as mode:
            output: Tensor = self.model(images.clone())
        candidates = [
            product
            for product in mode.products
            if self._skips_after and product.shape == output.shape
        ]
        scores = candidates[-1].to(output.dtype) if candidates else output
        agrees = scores.argmax(1, keepdim=True) == output.argmax(1, keepdim=True)
        return _with_gradient_of(torch.where(agrees, scores, output), scores)


class _StraightThrough(TorchFunctionMode):
    """Intercepts torch's operations, and gives a gradient to those that would block it.

    If `images` are given, the gradient of the first layer's input goes directly to them.
    """

    def __init__(self, images: Tensor | None) -> None:
        super().__init__()
        self._images, self._wants_gradient = images, torch.is_grad_enabled()
        self.products: list[Tensor] = []  # the linear layers' outputs
        # Maps the id of an integer or boolean tensor to that tensor and its smooth stand-in.
        self._smooth: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch.inference_mode(False), torch.set_grad_enabled(self._wants_gradient):
            name = getattr(func, "__name__", "")
            return self._call(
                name.strip("_") if name[:2] == "__" else name, func, args, kwargs or {}
            )

    def _call(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call one torch operation, and attach a substitute gradient if its own is useless."""
        if not (args and isinstance(first := args[0], Tensor)):
            return func(*args, **kwargs)
        if name == "detach" or func == Tensor.data.__get__:  # type: ignore[attr-defined]
            return first
        if name == "register_hook":
            return func(first.detach().requires_grad_(), *args[1:])
        if name in ("numpy", "array"):
            first = first.detach()
        elif name in LAYERS and isinstance(args[1], nn.Parameter):
            first = self._skip_preprocessing(first)
        elif name in DIVISIONS and id(first) in self._smooth:
            first = _with_gradient_of(first.float(), self._smooth[id(first)][1])
        result = func(first, *args[1:], **kwargs)
        if name == "linear":
            self.products.append(result.clone())  # Later operations may work in place.
        source = self._smooth.get(id(first), (first, first))[1]
        if not (isinstance(result, Tensor) and source.requires_grad):
            return result
        if name in COMPARISONS:
            gaps = COMPARISONS[name] * (source - args[1])
            source = torch.sigmoid(8 * gaps / source.detach().std().nan_to_num(1).clamp_min(1e-6))
        elif name in ("floor_divide", "floordiv") or kwargs.get("rounding_mode"):
            source = source / args[1]
        elif name not in STEP_FUNCTIONS | CASTS:
            return result
        if result.is_floating_point():
            return _with_gradient_of(result, source)
        self._smooth[id(result)] = result, source
        return result

    def _skip_preprocessing(self, inputs: Tensor) -> Tensor:
        """Send the gradient of a layer's input directly to the images, if it has their shape."""
        images = self._images
        if images is None or inputs.shape not in (images.shape, images.flatten(1).shape):
            return inputs
        return _with_gradient_of(inputs, images.reshape(inputs.shape))


def _with_gradient_of(values: Tensor, source: Tensor) -> Tensor:
    """Return a tensor that equals `values` exactly, but has the gradient of `source`."""
    return values.detach() + (source - source.detach()).nan_to_num(0).to(values.dtype)

"""Captures the outputs of a network's layers with forward hooks.

A tap is the output of one call of a module. The second call of `relu` is named `relu#2`.
"""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from robustlens.activations import FEATURES, OUTPUT
from robustlens.activations.pooling import lengths_with_a_class_token, pooled_by
from robustlens.activations.selection import (
    Layers,
    chosen_modules,
    resolved,
    selector_name,
    selects,
)
from robustlens.errors import RobustlensError
from robustlens.models.fast_copies.streamlining import is_plain
from robustlens.runtime.hardware.devices import as_input, device_of
from robustlens.runtime.modes import measuring
from robustlens.runtime.reading.checks import check_repeatable
from robustlens.runtime.reading.classifier import LogitReader, logit_reader
from robustlens.runtime.reading.features import output_and_features
from robustlens.runtime.reading.inputs import with_accepted_channels
from robustlens.runtime.reading.layout import channel_axes
from robustlens.runtime.reading.outputs import main_tensor
from robustlens.runtime.reading.traits import traits_of

Reduced = TypeVar("Reduced")


class Taps:
    """Captures the outputs of a network's chosen layers.

    The layout of each output, such as which axis runs over the images, is learnt on the first
    batch.
    """

    def __init__(self, network: nn.Module, layers: Layers, pool: str = "flatten") -> None:
        self._network, self._layers, self.pool = network, resolved(network, layers), pool
        self._channels_in: int | None = None
        # The axis of each tap that runs over the images. The default is 0; None drops the tap.
        self._image_axes: dict[str, int | None] = {}
        self._channel_axes: dict[str, int] = {}
        self._reader: LogitReader | None = None  # extracts the logits, if they are asked for

    def __call__(self, images: Tensor, reduce: Callable[[Tensor], Reduced]) -> dict[str, Reduced]:
        """Run one pass in evaluation mode, and return `reduce` of each tap, in execution order.

        `reduce` gets one row per image: vectors, tokens (N, L, C) or maps (N, C, H, W). It runs at
        once, before an in-place ReLU can overwrite its argument, and must not keep that tensor.
        """
        if self._channels_in is None and not is_plain(self._network):
            self._learn_layout(with_accepted_channels(self._network, images))
        return self._read(images, lambda output: reduce(pooled_by(self.pool, output)))

    def _read(self, images: Tensor, reduce: Callable[[Tensor], Reduced]) -> dict[str, Reduced]:
        """Run the network, and reduce each tap after moving its axes into the usual order."""
        if self._channels_in == 1 and images.ndim == 4 and images.shape[1] == 3:
            images = with_accepted_channels(self._network, images)
        taps: dict[str, Reduced] = {}

        def record(label: str, output: Tensor | None) -> None:
            if output is not None and (axis := self._image_axes.get(label, 0)) is not None:
                rows = _by_image(output, axis, len(images))
                usual = 1 if rows.ndim == 4 else -1
                taps[label] = reduce(rows.movedim(self._channel_axes.get(label, usual), usual))

        _visit(self._network, images, self._layers, record, self._reader)
        return taps

    def _learn_layout(self, images: Tensor) -> None:
        """Probe the network for each tap's image and channel axes, and drop unusable taps."""
        self._channels_in = images.shape[1] if images.ndim == 4 else 0
        if OUTPUT in (self._layers or ()):
            # A network that is not a classifier has no logits, so its output is taken as it is.
            with suppress(RobustlensError), measuring(self._network):
                reader = logit_reader(self._network, as_input(self._network, images[[0, -1]]))
                self._reader = reader if reader.undoes or reader.place else None

        def outputs(count: int) -> dict[str, Tensor | None]:
            captured: dict[str, Tensor | None] = {}

            def keep(label: str, output: Tensor | None) -> None:
                captured[label] = None if output is None else output.clone()

            _visit(
                self._network,
                images[torch.arange(count) % len(images)],
                self._layers,
                keep,
                self._reader,
            )
            return captured

        check_repeatable(
            lambda: [output for output in outputs(2).values() if output is not None],
            device_of(self._network, images.device),
        )
        for_two_images, for_three_images = outputs(2), outputs(3)
        self._image_axes = {
            label: _image_axis(output, for_three_images.get(label))
            for label, output in for_two_images.items()
        }
        _report_left_out(self._image_axes, self._layers, "row per image")
        if images.ndim == 4:
            self._channel_axes = channel_axes(lambda probe: self._read(probe, torch.clone), images)
        if images.ndim == 4 and self.pool == "cls":
            lengths = lengths_with_a_class_token(self._network, images)
            shapes = self._read(images[:2], lambda output: output.shape)
            # Maps and vectors have no tokens. They are kept, unless no layer has a class token.
            lacking = {
                label: None
                for label, shape in shapes.items()
                if not lengths or (len(shape) == 3 and shape[1] not in lengths)
            }
            _report_left_out(dict.fromkeys(shapes, 0) | lacking, self._layers, "class token")
            self._image_axes |= lacking


def tap(
    network: nn.Module, images: Tensor, layers: Layers, reduce: Callable[[Tensor], Reduced]
) -> dict[str, Reduced]:
    """Return `reduce` of each chosen layer's output, for a single batch."""
    return Taps(network, layers)(images, reduce)


def _visit(
    network: nn.Module,
    images: Tensor,
    layers: Layers,
    visit: Callable[[str, Tensor | None], None],
    reader: LogitReader | None,
) -> None:
    """Run the network once, and call `visit` with the name and output of each chosen tap."""
    calls: Counter[str] = Counter()
    named = None if layers is None else [name for name in layers if name not in (FEATURES, OUTPUT)]
    wanted = ["*"] if named is None else named
    unseen = dict.fromkeys(wanted)

    def hook(name: str, module: nn.Module, _inputs: Any, output: Any) -> None:
        calls[name] += 1
        label = name if calls[name] == 1 else f"{name}#{calls[name]}"
        if matching := [selector for selector in wanted if selects(selector, label, module)]:
            for selector in matching:
                unseen.pop(selector, None)
            visit(label, main_tensor(output))

    with ExitStack() as hooks, measuring(network), torch.no_grad():
        for name, module in chosen_modules(network, named).items():
            if isinstance(module, torch.jit.ScriptModule):
                raise RobustlensError("TorchScript hides a network's layers. Pass it unscripted.")
            hooks.enter_context(module.register_forward_hook(partial(hook, name)))
        if reader:
            hooks.enter_context(reader.applied_to(network))
        inputs = as_input(network, images)
        if layers and FEATURES in layers:
            output, features = output_and_features(
                network, inputs, not traits_of(network).is_encoder
            )
            visit(FEATURES[1:], features)
        else:
            output = network(inputs)
        if layers and OUTPUT in layers:
            visit(OUTPUT[1:], main_tensor(output))
    for selector in unseen:
        raise RobustlensError(
            f"The forward pass never calls '{selector_name(selector)}'. Choose other layers."
        )


def _image_axis(two: Tensor | None, three: Tensor | None) -> int | None:
    """Return the axis that runs over the images, given a tap's outputs for two and three images.

    That axis is the one that grows with the batch, since another size may equal the batch size by
    chance. Tokens may come first (L, N, D), and the windows of an image may be rows of their own
    (N * W, L, D). The result is None if no axis keeps each image's rows together.
    """
    if two is None or three is None or two.ndim != three.ndim:
        return None
    grown = [axis for axis in range(two.ndim) if two.shape[axis] != three.shape[axis]]
    if len(grown) != 1 or 3 * two.shape[grown[0]] != 2 * three.shape[grown[0]]:
        return None
    first, again = _by_image(two, grown[0], 2).float(), _by_image(three, grown[0], 3).float()
    # An image's rows must be consecutive, and not interleaved with the rows of other images.
    consecutive = (first - again[:2]).norm() <= 0.01 * first.norm()
    return grown[0] if two.shape[grown[0]] == 2 or consecutive else None


def _by_image(output: Tensor, axis: int, images: int) -> Tensor:
    """Move the images' axis to the front, and merge each image's windows if it has several."""
    rows = output.movedim(axis, 0)
    if len(rows) == images:
        return rows
    return rows.reshape(images, -1, rows.shape[-1] if rows.ndim > 1 else 1)


def _report_left_out(axes: Mapping[str, int | None], layers: Layers, lacking: str) -> None:
    """Warn about the taps that are dropped (their axis is None). `lacking` says what they lack.

    Raise an error instead if such a tap was chosen by name, or if no tap remains.
    """
    left_out = [label for label, axis in axes.items() if axis is None]
    named = [label for label in left_out if label in (layers or ())]
    if named or len(left_out) == len(axes):
        raise RobustlensError(
            f"Layer '{(named or left_out)[0]}' does not return a tensor with one {lacking}. "
            f"Choose other layers{', or another pool' * ('token' in lacking)}."
        )
    if left_out:
        message = f"These layers are left out, since they have no {lacking}: {', '.join(left_out)}."
        warnings.warn(message, stacklevel=2)

"""Makes any classifier return plain float logits (N, classes) within a context."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from robustlens.errors import RobustlensError
from robustlens.runtime.hardware.devices import as_input, device_of
from robustlens.runtime.modes import (
    at_least_float32,
    keeping_buffers,
    measuring,
    private_random_state,
)
from robustlens.runtime.reading.checks import check_images
from robustlens.runtime.reading.inputs import with_accepted_channels
from robustlens.runtime.reading.labels import class_indices
from robustlens.runtime.reading.outputs import place_of_logits, tensors_in, weights_behind
from robustlens.runtime.reading.traits import NO_CLASSIFIER, traits_of

# The torch functions that squash logits into probabilities.
SQUASHING = ("softmax", "sigmoid", "special_softmax", "special_expit")


@dataclass(frozen=True)
class Task:
    """A `Task` holds copies of the images and labels, in the model's format and on its device."""

    images: Tensor
    labels: Tensor
    reader: "LogitReader"

    @property
    def classes(self) -> int:
        return self.reader.classes

    @property
    def is_squashed(self) -> bool:
        """Return whether the model itself returns probabilities instead of logits."""
        return bool(self.reader.undoes)


@contextmanager
def classifying(
    model: nn.Module, images: Tensor, labels: Any, reader: "LogitReader | None" = None
) -> Iterator[Task]:
    """Make the model return plain logits, and yield the images and labels as a `Task`.

    The model runs as in `measuring`, and its layers keep their names. Pass the `reader` of an
    earlier task of this model to use it again, as any copy of the model that was made during that
    task requires.
    """
    check_images(images)
    device = device_of(model, images.device)
    targets = torch.from_numpy(class_indices(labels, len(images)))
    with (
        torch.inference_mode(False),
        measuring(model),
        at_least_float32(model),
        private_random_state(device),
    ):
        inputs = as_input(model, images).clamp_(0, 1)
        inputs = with_accepted_channels(
            model, inputs.to(torch.promote_types(inputs.dtype, torch.float32))
        )
        reader = reader or logit_reader(model, torch.cat([inputs[:1], inputs[-1:]]))
        if targets.max() >= reader.classes:
            raise RobustlensError(
                f"Labels range over {int(targets.min())}..{int(targets.max())}, but the model's "
                f"classes are 0..{reader.classes - 1}."
            )
        with reader.applied_to(model):
            yield Task(inputs, targets.to(device, copy=True, non_blocking=True), reader)


def readers_in_both_modes(model: nn.Module, images: Tensor) -> dict[bool, "LogitReader"]:
    """Return a reader for evaluation mode (key False) and one for training (key True).

    The model must already be in the modes in which it trains. While it trains, a network may return
    auxiliary outputs too, or leave out its softmax.
    """
    with private_random_state(images.device), keeping_buffers(model), torch.enable_grad():
        with measuring(model):
            evaluating = logit_reader(model, images)
            weights = weights_behind(tensors_in(model(images.clone()))[evaluating.place])
        # The main output is the one that comes from the same weights as in evaluation mode.
        outputs = tensors_in(model(images.clone()))
        places = [
            place
            for place, output in enumerate(outputs)
            if output.numel() == len(images) * evaluating.width
        ]
        places.sort(key=lambda place: len(weights ^ weights_behind(outputs[place])))
        has_one_output = len(outputs) == 1 or not places
        training = logit_reader(model, images, 0 if has_one_output else places[0], evaluating.width)
    return {False: evaluating, True: training}


def count_classes(model: nn.Module, images: Tensor) -> int:
    """Return the model's number of classes, by running it on the first image."""
    with classifying(model, images[:1], [0]) as task:
        return task.classes


class _BeforeSquashing(TorchFunctionMode):
    """Remembers the input and the output of the latest softmax or sigmoid.

    The logits are taken from that input, because float32 probabilities have lost too much precision
    to give them back.
    """

    def __init__(self) -> None:
        super().__init__()
        self._latest: tuple[Tensor, Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if getattr(func, "__name__", "") in SQUASHING and args:
            self._latest = args[0], result
        return result

    def made(self, output: Tensor) -> bool:
        """Return whether `output` is the latest squashing's result, or a view of all of it."""
        squashed = self._latest and self._latest[1]
        return (
            isinstance(squashed, Tensor)
            and squashed.data_ptr() == output.data_ptr()
            and (len(squashed), squashed.numel()) == (len(output), output.numel())
        )

    def undo(self, output: Tensor) -> Tensor:
        """Return the input of the latest softmax or sigmoid, in the shape of `output`."""
        assert self._latest is not None
        return self._latest[0].reshape(output.shape)


@dataclass(frozen=True)
class LogitReader:
    """A `LogitReader` turns a particular model's output into plain logits (N, classes)."""

    place: int  # the index of the logits in `tensors_in(output)`
    width: int  # the number of values that the model returns for each image
    dtype: torch.dtype
    # How probabilities become logits: "squashing" takes the input of the model's own softmax or
    # sigmoid, and "logarithm" takes their logarithm. It is empty if the model returns logits.
    undoes: str = ""
    is_plain: bool = False  # whether the output is the logits already
    squashing: _BeforeSquashing = field(default_factory=_BeforeSquashing, compare=False)

    @property
    def classes(self) -> int:
        return max(self.width, 2)

    @contextmanager
    def applied_to(self, model: nn.Module, only_in: bool | None = None) -> Iterator[None]:
        """Make the model return plain logits within this context.

        If `only_in` is given, this applies only while `model.training` equals it.
        """
        squashing = self.squashing

        def logits(module: nn.Module, _inputs: Any, output: Any) -> Any:
            if only_in not in (None, module.training):
                return output
            scores = tensors_in(output)[self.place]
            if self.undoes:
                scores = squashing.undo(scores) if self.undoes == "squashing" else _log(scores)
            rows = scores.reshape(-1, self.width).to(self.dtype)
            # A single logit is that of class 1 against class 0.
            return torch.cat([torch.zeros_like(rows), rows], 1) if self.width == 1 else rows

        with (
            squashing if self.undoes == "squashing" else nullcontext(),
            nullcontext() if self.is_plain else model.register_forward_hook(logits),
        ):
            yield


def logit_reader(
    model: nn.Module, probe: Tensor, place: int | None = None, width: int | None = None
) -> LogitReader:
    """Run the model on the two images of `probe`, and work out how to read its logits.

    This is the one place that interprets a classifier's output. `place` and `width` are given for a
    model in training mode, whose output is already known.
    """
    if traits_of(model).is_encoder:
        raise RobustlensError(NO_CLASSIFIER.format(traits_of(model).name or "The model"))
    is_known = place is not None
    with torch.enable_grad(), _BeforeSquashing() as squashing:
        try:
            output = model(probe.clone().requires_grad_(not is_known).clone())
        except RuntimeError:  # A model that calls NumPy fails on a tensor that requires a gradient.
            with torch.no_grad():
                output = model(probe.clone())
    place = place_of_logits(output, len(probe)) if place is None else place
    scores = tensors_in(output)[place]
    rows = scores.detach().reshape(len(probe), -1)
    if not rows.isfinite().all():
        raise RobustlensError("The network's outputs are not finite. Check its weights.")
    if width not in (None, rows.shape[1]):
        raise RobustlensError(
            f"The network gives {width} logits in evaluation mode, and none of its outputs has as "
            "many in training mode. Return the logits in both modes."
        )
    undoes = ""
    if squashing.made(scores):
        undoes = "squashing"
    elif rows.shape[1] == 1:
        _check_unbounded(model, probe, place)
    elif rows.min() >= 0 and (rows.sum(1) - 1).abs().max() < 1e-4:
        undoes = "logarithm"
    is_plain = scores is output and scores.shape == rows.shape and scores.dtype == probe.dtype
    is_plain = is_plain and not undoes and rows.shape[1] > 1
    try:  # A `squeeze` in the model would drop the axis of a batch of one.
        is_plain = is_plain and (is_known or model(probe[:1].clone()).ndim == 2)
    except ValueError as error:
        raise RobustlensError(
            f"The model cannot take a batch of one image ({error}). Give its batch norms running "
            "statistics."
        ) from error
    return LogitReader(place, rows.shape[1], probe.dtype, undoes, is_plain)


def _log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()


@torch.no_grad()
def _check_unbounded(model: nn.Module, probe: Tensor, place: int) -> None:
    """Refuse a single output that stays in [0, 1] on extreme inputs: it may be a probability."""
    extremes = torch.cat([probe, 100 * (probe - 0.5), 100 * (0.5 - probe)])
    scores = tensors_in(model(extremes))[place]
    if scores.min() >= 0 and scores.max() <= 1:
        raise RobustlensError(
            "The model's one output stays within [0, 1], so it may be a logit or a probability. "
            "Return the logit, or end in torch.sigmoid."
        )

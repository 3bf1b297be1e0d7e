"""Any network that classifies, made to return plain float logits (N, classes) for a while."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from robustlens.errors import RobustlensError
from robustlens.runtime.checks import check_images
from robustlens.runtime.devices import as_input, device_of
from robustlens.runtime.inputs import as_taken
from robustlens.runtime.labels import class_indices
from robustlens.runtime.modes import at_least_float32, measuring, private_random_state
from robustlens.runtime.outputs import place_of_logits, tensors_in
from robustlens.runtime.traits import NO_CLASSIFIER, traits_of

SQUASHING = ("softmax", "sigmoid", "special_softmax", "special_expit")


@dataclass(frozen=True)
class Task:
    """Copies of the images and labels, as the model takes them and on its device."""

    images: Tensor
    labels: Tensor
    classes: int
    is_squashed: bool = False  # whether the model itself returns probabilities


@contextmanager
def classifying(model: nn.Module, images: Tensor, labels: Any) -> Iterator[Task]:
    """Inside, the model is `measuring` and returns bare logits. Its layers keep their names."""
    check_images(images)
    device = device_of(model, images.device)
    targets = torch.from_numpy(class_indices(labels, len(images))).to(device)
    with (
        torch.inference_mode(False),
        measuring(model),
        at_least_float32(model),
        private_random_state(device),
        ExitStack() as hooks,
    ):
        inputs = as_input(model, images).clamp_(0, 1)
        inputs = as_taken(model, inputs.to(torch.promote_types(inputs.dtype, torch.float32)))
        classes, is_squashed = _read_logits(model, inputs[[0, -1]], hooks)
        if targets.max() >= classes:
            raise RobustlensError(
                f"Labels range over {int(targets.min())}..{int(targets.max())}, but the model's "
                f"classes are 0..{classes - 1}."
            )
        yield Task(inputs, targets.clone(), classes, is_squashed)


@contextmanager
def giving_logits(model: nn.Module, images: Tensor) -> Iterator[int]:
    """For training: only the output is changed. Gives the number of classes."""
    with ExitStack() as hooks:
        with measuring(model):
            classes, _ = _read_logits(model, images[[0, -1]], hooks)
        yield classes


def count_classes(model: nn.Module, images: Tensor) -> int:
    with classifying(model, images[:1], [0]) as task:
        return task.classes


class _BeforeSquashing(TorchFunctionMode):
    """Remembers the latest softmax or sigmoid. Its output has lost what float32 cannot hold."""

    def __init__(self) -> None:
        super().__init__()
        self._latest: tuple[Tensor, Tensor] | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if getattr(func, "__name__", "") in SQUASHING and args:
            self._latest = args[0], result
        return result

    def made(self, output: Tensor) -> bool:
        """Whether `output` is that of the latest one, or a view of all of it."""
        found = self._latest and self._latest[1]
        return (
            isinstance(found, Tensor)
            and found.data_ptr() == output.data_ptr()
            and (len(found), found.numel()) == (len(output), output.numel())
        )

    def undo(self, output: Tensor) -> Tensor:
        assert self._latest is not None
        return self._latest[0].reshape(output.shape)


def _read_logits(model: nn.Module, probe: Tensor, hooks: ExitStack) -> tuple[int, bool]:
    """Adds to `hooks` what makes the output bare logits.

    Returns the number of classes, and whether the output was probabilities.
    """
    if traits_of(model).is_encoder:
        raise RobustlensError(NO_CLASSIFIER.format(traits_of(model).name or "The model"))
    with torch.enable_grad(), _BeforeSquashing() as squashing:
        try:
            output = model(probe.clone().requires_grad_().clone())
        except RuntimeError:  # A step in NumPy refuses a tensor that has a gradient.
            with torch.no_grad():
                output = model(probe.clone())
    place = place_of_logits(output, len(probe))
    scores = tensors_in(output)[place]
    rows = scores.detach().reshape(len(probe), -1)
    if not rows.isfinite().all():
        raise RobustlensError("The network's outputs are not finite. Check its weights.")
    undo: Callable[[Tensor], Tensor] | None = None
    if squashing.made(scores):
        undo = hooks.enter_context(squashing).undo
    elif rows.shape[1] == 1:
        _check_unbounded(model, probe, place)
    elif rows.min() >= 0 and (rows.sum(1) - 1).abs().max() < 1e-4:
        undo = _logarithm

    def logits(_module: nn.Module, _inputs: Any, output: Any) -> Tensor:
        found = tensors_in(output)[place]
        found = (undo(found) if undo else found).reshape(-1, rows.shape[1]).to(probe.dtype)
        # A single logit is that of class 1 against class 0.
        return torch.cat([torch.zeros_like(found), found], 1) if rows.shape[1] == 1 else found

    is_plain = scores is output and scores.shape == rows.shape and scores.dtype == probe.dtype
    # A `squeeze` in the model would drop the axis of a batch of one.
    if undo or not is_plain or rows.shape[1] == 1 or model(probe[:1].clone()).ndim != 2:
        hooks.enter_context(model.register_forward_hook(logits))
    return max(rows.shape[1], 2), undo is not None


def _logarithm(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()


@torch.no_grad()
def _check_unbounded(model: nn.Module, probe: Tensor, place: int) -> None:
    extremes = torch.cat([probe, 100 * (probe - 0.5), 100 * (0.5 - probe)])
    scores = tensors_in(model(extremes))[place]
    if scores.min() >= 0 and scores.max() <= 1:
        raise RobustlensError(
            "The model's one output stays within [0, 1], so it may be a logit or a probability. "
            "Return the logit, or end in torch.sigmoid."
        )

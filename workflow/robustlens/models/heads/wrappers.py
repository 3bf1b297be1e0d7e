"""Wraps a model to change what it returns. The wrapped model's layers keep their names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from robustlens.errors import RobustlensError
from robustlens.models.fast_copies.streamlining import is_ours
from robustlens.models.tensor_files import read_tensors
from robustlens.runtime.reading.classifier import LogitReader
from robustlens.runtime.reading.features import output_and_features
from robustlens.runtime.reading.traits import Traits, set_traits, traits_of

HEAD = "head.safetensors"  # the file of a stored head, beside an imported model's weights
# The values of `LogitReader.undoes`. A stored `Restricted` records its value as an index into them.
UNDO_METHODS = "", "logarithm", "squashing"


class _Wrapper(nn.Module):
    """Holds a model as `_orig_mod`, a name that `named_layers` leaves out of layer names."""

    def __init__(self, model: nn.Module, traits: Traits) -> None:
        super().__init__()
        self._orig_mod, self.training = model, model.training
        set_traits(self, traits)


class Encoder(_Wrapper):
    """Wraps a model so that it returns one embedding vector for each image.

    If the model is known to be a classifier, the embedding is the input of its last layer. Any
    other model is assumed to be an encoder, and the embedding is its output.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model, Traits())
        self._classifies = traits_of(model).is_classifier or is_ours(model)

    def forward(self, images: Tensor) -> Tensor:
        return output_and_features(self._orig_mod, images, self._classifies)[1].flatten(1)


class Probed(Encoder):
    """Classifies images with a linear probe on the model's embedding."""

    def __init__(self, model: nn.Module, weight: Tensor, bias: Tensor) -> None:
        super().__init__(model)
        like = next(model.parameters(), weight)
        self.probe = nn.Linear(weight.shape[1], len(weight), device="meta")
        self.probe.load_state_dict({"weight": weight.to(like), "bias": bias.to(like)}, assign=True)
        traits = replace(traits_of(model), classes=(), logits="a linear probe's")
        set_traits(self, replace(traits, is_encoder=False, is_classifier=True))

    def forward(self, images: Tensor) -> Tensor:
        return cast(Tensor, self.probe(super().forward(images)))


class ZeroShot(Probed):
    """Classifies the normalised embedding with a linear layer made by a text tower."""

    def __init__(
        self, model: nn.Module, weight: Tensor, bias: Tensor, classes: Sequence[str] = ()
    ) -> None:
        super().__init__(model, weight, bias)
        names = tuple((name,) for name in classes)
        set_traits(self, replace(traits_of(self), classes=names, logits="a zero-shot head's"))

    def forward(self, images: Tensor) -> Tensor:
        return cast(Tensor, self.probe(F.normalize(Encoder.forward(self, images))))


class Restricted(_Wrapper):
    """Wraps a classifier so that it returns only the logits listed in `outputs`, in that order."""

    outputs: Tensor

    def __init__(self, model: nn.Module, outputs: Tensor, reader: LogitReader) -> None:
        if int(outputs.max()) >= reader.classes or len(outputs) < 2:
            raise RobustlensError(
                "Restricting the logits needs at least two classes among the model's "
                f"{reader.classes:,}, but the images have {len(outputs)}, with labels up to "
                f"{int(outputs.max())}."
            )
        traits, description = traits_of(model), f"{len(outputs):,} of {reader.classes:,}"
        names = tuple(traits.classes[output] for output in outputs.tolist() if traits.classes)
        super().__init__(model, replace(traits, classes=names, logits=description))
        self.register_buffer("outputs", outputs.to(next(model.parameters(), outputs).device))
        self._reader = reader

    def forward(self, images: Tensor) -> Tensor:
        with replace(self._reader, dtype=images.dtype).applied_to(self._orig_mod):
            return cast(Tensor, self._orig_mod(images)[:, self.outputs])

    def stored(self) -> dict[str, Tensor]:
        """Return the tensors from which `with_stored_head` rebuilds this wrapper."""
        reader = self._reader
        parts = {"total": reader.width, "is_squashed": UNDO_METHODS.index(reader.undoes)}
        parts |= {"place": reader.place, "is_plain": reader.is_plain}
        return {name: torch.tensor(part) for name, part in parts.items()} | {
            "outputs": self.outputs
        }


def with_stored_head(model: nn.Module, weights: Path) -> nn.Module:
    """Wrap the model in the head that the pipeline stored beside the file `weights`, if any.

    The pipeline stores a probe, a zero-shot head or a restriction when it imports a model.
    """
    if not (file := weights.with_name(HEAD)).exists():
        return model
    parts: dict[str, Any] = read_tensors(file)[0]
    if "weight" in parts:
        return (ZeroShot if "is_zero_shot" in parts else Probed)(
            model, parts["weight"], parts["bias"]
        )
    place, undoes = int(parts.get("place", 0)), UNDO_METHODS[int(parts["is_squashed"])]
    reader = LogitReader(
        place, int(parts["total"]), torch.float32, undoes, bool(parts.get("is_plain"))
    )
    return Restricted(model, parts["outputs"], reader)

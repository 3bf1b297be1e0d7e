"""Finds the weights of a model in the user's config.

A pretrained model is downloaded here, while the jobs are still being planned.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from robustlens.errors import RobustlensError
from robustlens.models import OWN, check_architecture
from robustlens.models.loading import hub
from robustlens.settings import own
from robustlens.specs import Fitting
from robustlens.specs.arguments import to_text
from robustlens.storage import read_metadata


@dataclass(frozen=True)
class LocatedCheckpoint:
    """A `LocatedCheckpoint` says where a model's weights are, and `contents` is their hash.

    `path` is None if the model has no checkpoint. `origin` is the name and revision of a pretrained
    model, and is empty for any other model.
    """

    model_name: str
    path: Path | None = None
    contents: str = ""
    origin: str = ""
    is_encoder: bool = False

    @classmethod
    def of(cls, name: str, model: own.ModelEntry) -> Self:
        """Find the checkpoint of the config's model `name`, and download it if it is pretrained."""
        if not (location := model.checkpoint):
            return cls(name)
        if not hub.is_pretrained(location):
            if not Path(location).is_file():
                raise RobustlensError(
                    f"There is no file {location}. Check own.models.{name}.checkpoint."
                )
            return cls(name, Path(location), hub.contents_of(Path(location)))
        if model.arch or model.factory:
            raise RobustlensError(
                f"{location} names its own architecture. Leave arch and factory out."
            )
        folder = (hub.with_tokenizer if model.head == "zero-shot" else hub.folder_of)(location)
        origin = "@".join(filter(None, hub.name_and_revision(location, folder)))
        return cls(
            name, folder, hub.contents_of(folder), origin, hub.is_encoder(hub.config_of(folder))
        )

    def architecture(self, model: own.ModelEntry) -> str:
        """Return the model's architecture, from its config entry or its checkpoint's metadata."""
        if model.factory or self.origin or model.arch:
            return model.only_arch or OWN
        is_stamped = self.path and self.path.suffix.lower() == ".safetensors"
        if self.path and is_stamped and (arch := read_metadata(self.path).get("arch")):
            return check_architecture(arch)
        raise RobustlensError(
            f"{self.path} does not name its architecture. Give own.models.{self.model_name} an "
            "arch or a factory."
        )

    def fitting(self, model: own.ModelEntry) -> Fitting | None:
        """Return how a dataset must be prepared for the model, or None if it needs no change.

        The answer comes from the config entry and the checkpoint's files, because planning never
        builds a model.
        """
        labels = "own" if model.head else "restricted" if model.restrict else "outputs"
        images = None if model.train else model.head_images if model.head == "linear" else 0
        fitting, library = Fitting(labels=labels, train_images=images), str(model.factory)
        if self.origin and self.path:
            contents = hub.contents_of(self.path, with_weights=False)
            return replace(fitting, contents=contents, location=str(self.path))
        has_weights = library.startswith("torchvision") and model.arguments.get("weights")
        if has_weights or library.startswith(("timm:", "timm.", "transformers:", "transformers.")):
            return replace(fitting, factory=model.factory, arguments=to_text(model.arguments))
        return fitting if model.restrict or model.head else None

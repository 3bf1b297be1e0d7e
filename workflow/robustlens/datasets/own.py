"""A user's own images, whether they lie in class folders or in an .npz file."""

import hashlib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustlens.datasets import arrays, folders
from robustlens.datasets.images import Contents, Split
from robustlens.datasets.pictures import central_square, decode, resized
from robustlens.errors import RobustlensError
from robustlens.runtime.sampling import choose_images
from robustlens.specs import OwnImages
from robustlens.specs.encoding import DIGEST_LENGTH

# Every class of the model in the order of its outputs, or just the output of each class at hand.
Classes = Sequence[str] | Mapping[str, int] | None
Pictures = NDArray[np.uint8] | list[Path]


@dataclass(frozen=True)
class Collection:
    """`parts` are "train" and "test". With `complete`, a model must have exactly these classes."""

    path: Path
    parts: Mapping[str, tuple[Pictures, NDArray[np.int64]]]
    classes: tuple[str, ...]
    complete: bool

    def count(self, part: str) -> int:
        return len(self.parts[part][1]) if part in self.parts else 0

    def read(self, part: str, size: int | None, count: int | None = None) -> Split:
        if part not in self.parts:
            raise RobustlensError(f"{self.path} has no {part} images. Add a split of that name.")
        pictures, labels = self.parts[part]
        ids = choose_images(len(labels), count or len(labels))
        if isinstance(pictures, np.ndarray):
            return resized(pictures[ids], size), labels[ids]
        pixels: list[NDArray[np.uint8]] = []
        for file in (pictures[row] for row in ids):
            image = decode(file, file.read_bytes())
            pixels.append(central_square(image, size) if size else np.asarray(image))
            if pixels[-1].shape != pixels[0].shape:
                raise RobustlensError(
                    f"{pictures[ids[0]]} and {file} differ in size. Give the size that the model "
                    "takes, and each image's central square is resized to it."
                )
        return np.stack(pixels), labels[ids]

    def checksum(self) -> str:
        """Of the images and their labels in order. Stray files and dates are no part of it."""
        found = hashlib.sha256(repr(self.classes).encode())
        for part, (pictures, labels) in sorted(self.parts.items()):
            found.update(part.encode() + labels.tobytes())
            if isinstance(pictures, np.ndarray):
                found.update(repr(pictures.shape).encode())
                found.update(np.ascontiguousarray(pictures).data)
            else:
                for file in pictures:
                    found.update(hashlib.sha256(file.read_bytes()).digest())
        return found.hexdigest()[:DIGEST_LENGTH]


def open_images(path: Path, classes: Classes = None, prefer_val: bool = False) -> Collection:
    """The test part is the split called test, or else val; or everything, if there is no split."""
    if not (path.is_dir() or (path.is_file() and path.suffix.lower() == ".npz")):
        raise RobustlensError(f"{path} is neither a folder nor an .npz file. Check the path.")
    order = ("val", "test") if prefer_val else ("test", "val")
    parts: Mapping[str, tuple[Pictures, NDArray[Any]]]
    parts = folders.read(path, order) if path.is_dir() else arrays.read(path, order)
    outputs = _outputs(classes)
    if outputs and isinstance(
        classes, Mapping
    ):  # its keys are the labels, even if those are numbers
        parts = {part: (pictures, labels.astype(str)) for part, (pictures, labels) in parts.items()}
    found = np.unique(np.concatenate([labels for _, labels in parts.values()])).tolist()
    if not isinstance(found[0], str):
        if outputs and found[-1] > max(outputs.values()):
            raise RobustlensError(f"{path} has a label {found[-1]}. Add its name to `classes`.")
        names = _names(outputs or {str(found[-1]): found[-1]})
        return Collection(path, parts, names, bool(outputs))
    outputs = outputs or {name: output for output, name in enumerate(found)}
    if unlisted := [name for name in found if name not in outputs]:
        raise RobustlensError(f"{path} has a class '{unlisted[0]}'. Add it to `classes`.")
    numbered = {
        part: (pictures, np.array([outputs[name] for name in labels], np.int64))
        for part, (pictures, labels) in parts.items()
    }
    return Collection(path, numbered, _names(outputs), not isinstance(classes, Mapping))


def contents(spec: OwnImages, size: int) -> Contents:
    """All the images that a config names, if they are still those that the run was planned for."""
    classes = [name for name, _ in spec.classes] if spec.complete else dict(spec.classes)
    found = open_images(Path(spec.location), classes, spec.split == "val")
    if found.checksum() != spec.contents:
        raise RobustlensError(f"{found.path} changed while this job waited. Run Snakemake again.")
    parts = {part: found.read(part, size if spec.resized else None) for part in found.parts}
    train = parts.get("train", (np.zeros((0, size, size, 3), np.uint8), np.zeros(0, np.int64)))
    if train[0].shape[1:] != parts["test"][0].shape[1:]:
        raise RobustlensError(f"The splits of {found.path} differ in size. Give a `size`.")
    return Contents(train, parts["test"], found.classes, spec.mirror)


def _outputs(classes: Classes) -> dict[str, int]:
    if not isinstance(classes, Mapping):
        if len(set(classes or ())) != len(classes or ()):
            raise RobustlensError("`classes` names a class twice. Give each its own name.")
        classes = {name: output for output, name in enumerate(classes or ())}
    return {unicodedata.normalize("NFC", str(name)): output for name, output in classes.items()}


def _names(outputs: Mapping[str, int]) -> tuple[str, ...]:
    names = {output: name for name, output in outputs.items()}
    return tuple(names.get(output, str(output)) for output in range(max(names) + 1))

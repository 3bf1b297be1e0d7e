"""A user's own images, whether they lie in class folders or in an .npz file."""

import hashlib
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustlens.datasets.images import Contents, Split
from robustlens.datasets.own import arrays, folders
from robustlens.datasets.own.pictures import (
    Size,
    central_square,
    check_room,
    decode,
    has_16_bits,
    resized,
    scaled,
    white_of_16_bits,
)
from robustlens.datasets.pixels import Array, LazyPixels, Rows, as_floats, chunks, some_of
from robustlens.errors import RobustlensError
from robustlens.identity.remembering import remembered
from robustlens.runtime.sampling import choose_images
from robustlens.specs import OwnImages
from robustlens.specs.encoding import DIGEST_LENGTH

# Every class of the model in the order of its outputs, or just the output of each class at hand.
Classes = Sequence[str] | Mapping[str, int] | None
Pictures = LazyPixels | list[Path]
MOST_DECODERS = 8  # threads


@dataclass(frozen=True)
class Collection:
    """`parts` are "train" and "test". With `complete`, a model must have exactly these classes.

    `doubt` says why their order may not be that of a model which was trained elsewhere.
    """

    path: Path
    parts: Mapping[str, tuple[Pictures, NDArray[np.int64]]]
    classes: tuple[str, ...]
    complete: bool
    doubt: str = ""

    def count(self, part: str) -> int:
        return len(self.parts[part][1]) if part in self.parts else 0

    def read(
        self, part: str, size: Size | None, count: int | None = None, first: bool = False
    ) -> Split:
        """The pixels stay in their files until they are indexed."""
        if part not in self.parts:
            raise RobustlensError(f"{self.path} has no {part} images. Add a split of that name.")
        pictures, labels = self.parts[part]
        ids = choose_images(len(labels), count or len(labels), first)
        if isinstance(pictures, LazyPixels):
            return resized(some_of(pictures, ids), size), labels[ids]
        files = tuple(pictures[row].absolute() for row in ids)
        shape = self._pixels(files[0], size).shape
        read = partial(self._decoded, files, size, shape)
        return LazyPixels(read, np.arange(len(ids)), shape, files), labels[ids]

    def checksum(self) -> str:
        """A hash of the images and their labels in order. Stray files are no part of it."""
        labels = [(part, labels.tobytes()) for part, (_, labels) in self.parts.items()]
        return remembered(self._files, repr((self.path, self.classes, labels)), self._checksum)

    @property
    def _files(self) -> list[Path]:
        parts = (pictures for pictures, _ in self.parts.values())
        return [file for part in parts for file in (part if isinstance(part, list) else part.files)]

    def _decoded(
        self, files: Sequence[Path], size: Size | None, shape: tuple[int, ...], rows: Rows
    ) -> Array:
        def decoded(row: int) -> Array:
            if (image := self._pixels(files[row], size)).shape != shape:
                raise RobustlensError(
                    f"{files[0]} and {files[row]} differ in size. Give the size that the model "
                    "takes, and each image's central square is resized to it."
                )
            return image

        check_room(len(rows), int(np.prod(shape)))
        # Pillow lets other threads run while it decodes and resizes.
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_DECODERS)) as decoders:
            images = list(decoders.map(decoded, rows))
        are_alike = len({image.dtype for image in images}) == 1
        return np.stack(images if are_alike else list(map(as_floats, images)))

    def _checksum(self) -> str:
        found = hashlib.sha256(repr(self.classes).encode())
        for part, (pictures, labels) in sorted(self.parts.items()):
            found.update(part.encode() + labels.tobytes())
            if isinstance(pictures, LazyPixels):
                found.update(repr(pictures.shape).encode())
                for chunk in chunks(pictures):
                    found.update(np.ascontiguousarray(chunk).data)
                continue
            for file in pictures:
                found.update(hashlib.sha256(content := file.read_bytes()).digest())
                if has_16_bits(content):  # How it is read depends on the other files.
                    found.update(str(self._white).encode())
        return found.hexdigest()[:DIGEST_LENGTH]

    def _pixels(self, file: Path, size: Size | None) -> Array:
        image = decode(file, content := file.read_bytes())
        white = self._white if has_16_bits(content) else 255
        if image.mode == "RGB":
            return central_square(image, size) if size else np.asarray(image)
        pixels = scaled(np.asarray(image)[None, ..., None].repeat(3, 3), white)
        return np.asarray(resized(pixels, size)[0])

    @cached_property
    def _white(self) -> int:
        """Of all the 16-bit files together, since any one of them may be dark."""
        brightest = 0
        for file in self._files:
            if has_16_bits(content := file.read_bytes()):
                image = decode(file, content)
                upper_bits = 256 if image.mode == "RGB" else 1
                brightest = max(brightest, upper_bits * int(np.asarray(image).max()))
            if brightest >= 2**14:
                break
        return white_of_16_bits(brightest, self.path)


def open_images(path: Path, classes: Classes = None, prefer_val: bool = False) -> Collection:
    """The test part is the split called test, or else val; or everything, if there is no split."""
    if not (path.is_dir() or (path.is_file() and path.suffix.lower() == ".npz")):
        raise RobustlensError(f"{path} is neither a folder nor an .npz file. Check the path.")
    order = ("val", "test") if prefer_val else ("test", "val")
    parts: Mapping[str, tuple[Pictures, NDArray[Any]]]
    outputs = _outputs(classes)
    parts = folders.read(path, order, outputs) if path.is_dir() else arrays.read(path, order)
    # A mapping's keys are the labels, even if those are numbers.
    if outputs and isinstance(classes, Mapping):
        parts = {part: (pictures, labels.astype(str)) for part, (pictures, labels) in parts.items()}
    found = np.unique(np.concatenate([labels for _, labels in parts.values()])).tolist()
    if not isinstance(found[0], str):
        if outputs and found[-1] > max(outputs.values()):
            raise RobustlensError(f"{path} has a label {found[-1]}. Add its name to `classes`.")
        names = _names(outputs or {str(found[-1]): found[-1]})
        return Collection(path, parts, names, bool(outputs))
    doubt = "" if outputs else _doubt_about(found, path) or _doubt_about_accents(found, parts, path)
    outputs = outputs or {name: output for output, name in enumerate(found)}
    if unlisted := [name for name in found if name not in outputs]:
        raise RobustlensError(f"{path} has a class '{unlisted[0]}'. Add it to `classes`.")
    numbered = {
        part: (pictures, np.array([outputs[name] for name in labels], np.int64))
        for part, (pictures, labels) in parts.items()
    }
    return Collection(path, numbered, _names(outputs), not isinstance(classes, Mapping), doubt)


def listed_outputs(
    names: Sequence[str], classes: Classes, path: Path
) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Find the output that `classes` gives each class, by its name or by its number."""
    outputs = _outputs(classes)
    keys = [name if name in outputs else str(label) for label, name in enumerate(names)]
    for name in (name for name, key in zip(names, keys, strict=True) if key not in outputs):
        raise RobustlensError(f"{path} has a class '{name}'. Add it to `classes`.")
    listed = () if isinstance(classes, Mapping) else _names(outputs)
    return np.array([outputs[key] for key in keys]), listed


def reopened(spec: OwnImages) -> Collection:
    """The images that a config names, if they are still those that the run was planned for."""
    classes = [name for name, _ in spec.classes] if spec.complete else dict(spec.classes)
    found = open_images(Path(spec.location), classes, spec.split == "val")
    if found.checksum() != spec.contents:
        raise RobustlensError(f"{found.path} changed while this job waited. Run Snakemake again.")
    return found


def contents(spec: OwnImages, size: int) -> Contents:
    found = reopened(spec)
    parts = {part: found.read(part, size if spec.resized else None) for part in found.parts}
    train = parts.get("train", (np.zeros((0, size, size, 3), np.uint8), np.zeros(0, np.int64)))
    if train[0].shape[1:] != parts["test"][0].shape[1:]:
        raise RobustlensError(f"The splits of {found.path} differ in size. Give a `size`.")
    return Contents(train, parts["test"], found.classes, spec.mirror)


def _doubt_about(names: list[str], path: Path) -> str:
    """torchvision sorts 10 before 2, and people do not."""

    def as_counted(name: str) -> list[Any]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]

    if (counted := sorted(names, key=as_counted)) == names:
        return ""
    return (
        f"The classes of {path} may be in the order of their numbers ({', '.join(counted[:3])}, "
        f"...) or, as torchvision has them, of their text ({', '.join(names[:3])}, ...). List them "
        "under `classes`, in the order of the model's outputs."
    )


def _doubt_about_accents(
    names: list[str], parts: Mapping[str, tuple[Pictures, NDArray[Any]]], path: Path
) -> str:
    """macOS stores an accent apart from its letter, and torchvision sorts the names as stored."""
    pictures, labels = parts["test"]
    if not isinstance(pictures, list):
        return ""
    files = dict(zip(labels.tolist(), pictures, strict=True))
    stored = {
        unicodedata.normalize("NFC", part): part for file in files.values() for part in file.parts
    }
    if (as_stored := sorted(names, key=lambda name: stored.get(name, name))) == names:
        return ""
    return (
        f"The classes of {path} sort as {', '.join(as_stored[:3])}, ... with their accents as they "
        f"are stored here, and as {', '.join(names[:3])}, ... elsewhere. List them under "
        "`classes`, in the order of the model's outputs."
    )


def _outputs(classes: Classes) -> dict[str, int]:
    if not isinstance(classes, Mapping):
        if len(set(classes or ())) != len(classes or ()):
            raise RobustlensError("`classes` names a class twice. Give each its own name.")
        classes = {name: output for output, name in enumerate(classes or ())}
    return {unicodedata.normalize("NFC", str(name)): output for name, output in classes.items()}


def _names(outputs: Mapping[str, int]) -> tuple[str, ...]:
    names = {output: name for name, output in outputs.items()}
    return tuple(names.get(output, str(output)) for output in range(max(names) + 1))

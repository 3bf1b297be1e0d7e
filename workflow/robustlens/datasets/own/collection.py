"""Opens a user's own images, whether they lie in class folders or in an .npz file."""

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
    check_memory,
    decode,
    has_16_bits,
    resized,
    scaled,
    white_of_16_bits,
)
from robustlens.datasets.pixels import Array, LazyPixels, Rows, as_floats, chunks, select_rows
from robustlens.errors import RobustlensError
from robustlens.identity.remembering import remembered
from robustlens.runtime.sampling import choose_images
from robustlens.specs import OwnImages
from robustlens.specs.encoding import DIGEST_LENGTH

# Either a list of all the model's classes in the order of its outputs, or a mapping that gives the
# output index of just those classes that the images have.
Classes = Sequence[str] | Mapping[str, int] | None
Pictures = LazyPixels | list[Path]
MAX_DECODER_THREADS = 8  # threads


@dataclass(frozen=True)
class Collection:
    """Holds a user's labelled images, which are decoded only when they are read.

    The keys of `parts` are "test" and, if there are training images, "train". With `complete`, a
    model must have exactly these classes.

    `order_ambiguity` is empty unless the order of the classes is ambiguous. It then says why a
    model that was trained elsewhere may order them differently.
    """

    path: Path
    parts: Mapping[str, tuple[Pictures, NDArray[np.int64]]]
    classes: tuple[str, ...]
    complete: bool
    order_ambiguity: str = ""

    def count(self, part: str) -> int:
        """Return the number of images in a part, which is 0 if the part is missing."""
        return len(self.parts[part][1]) if part in self.parts else 0

    def read(
        self, part: str, size: Size | None, count: int | None = None, first: bool = False
    ) -> Split:
        """Return the pixels and labels of a part, cropped and resized to `size` if it is given.

        `count` takes a fixed random subset or, with `first`, the first images. The pixels stay in
        their files until they are indexed.
        """
        if part not in self.parts:
            raise RobustlensError(f"{self.path} has no {part} images. Add a split of that name.")
        pictures, labels = self.parts[part]
        ids = choose_images(len(labels), count or len(labels), first)
        if isinstance(pictures, LazyPixels):
            return resized(select_rows(pictures, ids), size), labels[ids]
        files = tuple(pictures[row].absolute() for row in ids)
        shape = self._pixels(files[0], size).shape
        read = partial(self._decoded, files, size, shape)
        return LazyPixels(read, np.arange(len(ids)), shape, files), labels[ids]

    def checksum(self) -> str:
        """Return a hash of the images and their labels, in order. Stray files do not affect it."""
        labels = [(part, labels.tobytes()) for part, (_, labels) in self.parts.items()]
        return remembered(self._files, repr((self.path, self.classes, labels)), self._checksum)

    @property
    def _files(self) -> list[Path]:
        parts = (pictures for pictures, _ in self.parts.values())
        return [file for part in parts for file in (part if isinstance(part, list) else part.files)]

    def _decoded(
        self, files: Sequence[Path], size: Size | None, shape: tuple[int, ...], rows: Rows
    ) -> Array:
        """Decode the files at `rows` in parallel. Each image must come out with `shape`."""

        def decoded(row: int) -> Array:
            if (image := self._pixels(files[row], size)).shape != shape:
                raise RobustlensError(
                    f"{files[0]} and {files[row]} differ in size. Give the size that the model "
                    "takes, and each image's central square is resized to it."
                )
            return image

        check_memory(len(rows), int(np.prod(shape)))
        # Pillow lets other threads run while it decodes and resizes.
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_DECODER_THREADS)) as decoders:
            images = list(decoders.map(decoded, rows))
        are_alike = len({image.dtype for image in images}) == 1
        return np.stack(images if are_alike else list(map(as_floats, images)))

    def _checksum(self) -> str:
        digest = hashlib.sha256(repr(self.classes).encode())
        for part, (pictures, labels) in sorted(self.parts.items()):
            digest.update(part.encode() + labels.tobytes())
            if isinstance(pictures, LazyPixels):
                digest.update(repr(pictures.shape).encode())
                for chunk in chunks(pictures):
                    digest.update(np.ascontiguousarray(chunk).data)
                continue
            for file in pictures:
                digest.update(hashlib.sha256(content := file.read_bytes()).digest())
                if has_16_bits(content):  # The scale of such a file depends on the other files.
                    digest.update(str(self._white).encode())
        return digest.hexdigest()[:DIGEST_LENGTH]

    def _pixels(self, file: Path, size: Size | None) -> Array:
        """Decode one file to an image (H, W, 3)."""
        image = decode(file, content := file.read_bytes())
        white = self._white if has_16_bits(content) else 255
        if image.mode == "RGB":
            return central_square(image, size) if size else np.asarray(image)
        pixels = scaled(np.asarray(image)[None, ..., None].repeat(3, 3), white)
        return np.asarray(resized(pixels, size)[0])

    @cached_property
    def _white(self) -> int:
        """Infer the value of white from all 16-bit files together, since any one may be dark."""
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
    """Open a folder of class folders, or an .npz file, and number its classes.

    The test part is the split called test, or else val; `prefer_val` reverses that order. If there
    are no splits, all images are the test part. Without `classes`, class names are numbered in
    sorted order.
    """
    if not (path.is_dir() or (path.is_file() and path.suffix.lower() == ".npz")):
        raise RobustlensError(f"{path} is neither a folder nor an .npz file. Check the path.")
    order = ("val", "test") if prefer_val else ("test", "val")
    parts: Mapping[str, tuple[Pictures, NDArray[Any]]]
    outputs = _outputs(classes)
    parts = folders.read(path, order, outputs) if path.is_dir() else arrays.read(path, order)
    # A mapping's keys are the labels, even if those are numbers.
    if outputs and isinstance(classes, Mapping):
        parts = {part: (pictures, labels.astype(str)) for part, (pictures, labels) in parts.items()}
    distinct = np.unique(np.concatenate([labels for _, labels in parts.values()])).tolist()
    if not isinstance(distinct[0], str):
        if outputs and distinct[-1] > max(outputs.values()):
            raise RobustlensError(f"{path} has a label {distinct[-1]}. Add its name to `classes`.")
        names = _names(outputs or {str(distinct[-1]): distinct[-1]})
        return Collection(path, parts, names, bool(outputs))
    ambiguity = (
        ""
        if outputs
        else _ambiguity_from_numbers(distinct, path)
        or _ambiguity_from_accents(distinct, parts, path)
    )
    outputs = outputs or {name: output for output, name in enumerate(distinct)}
    if unlisted := [name for name in distinct if name not in outputs]:
        raise RobustlensError(f"{path} has a class '{unlisted[0]}'. Add it to `classes`.")
    numbered = {
        part: (pictures, np.array([outputs[name] for name in labels], np.int64))
        for part, (pictures, labels) in parts.items()
    }
    return Collection(path, numbered, _names(outputs), not isinstance(classes, Mapping), ambiguity)


def listed_outputs(
    names: Sequence[str], classes: Classes, path: Path
) -> tuple[NDArray[np.int64], tuple[str, ...]]:
    """Look up each class of `names` in `classes`, by its name or else by its number.

    Return the output index of each class, and the names of all outputs if `classes` lists them.
    """
    outputs = _outputs(classes)
    keys = [name if name in outputs else str(label) for label, name in enumerate(names)]
    for name in (name for name, key in zip(names, keys, strict=True) if key not in outputs):
        raise RobustlensError(f"{path} has a class '{name}'. Add it to `classes`.")
    listed = () if isinstance(classes, Mapping) else _names(outputs)
    return np.array([outputs[key] for key in keys]), listed


def reopened(spec: OwnImages) -> Collection:
    """Open the images that `spec` names, and check that they have not changed since planning."""
    classes = [name for name, _ in spec.classes] if spec.complete else dict(spec.classes)
    collection = open_images(Path(spec.location), classes, spec.split == "val")
    if collection.checksum() != spec.contents:
        raise RobustlensError(
            f"{collection.path} changed while this job waited. Run Snakemake again."
        )
    return collection


def contents(spec: OwnImages, size: int) -> Contents:
    """Return both splits of a user's images, ready to be written as a prepared dataset."""
    collection = reopened(spec)
    parts = {
        part: collection.read(part, size if spec.resized else None) for part in collection.parts
    }
    train = parts.get("train", (np.zeros((0, size, size, 3), np.uint8), np.zeros(0, np.int64)))
    if train[0].shape[1:] != parts["test"][0].shape[1:]:
        raise RobustlensError(f"The splits of {collection.path} differ in size. Give a `size`.")
    return Contents(train, parts["test"], collection.classes, spec.mirror)


def _ambiguity_from_numbers(names: list[str], path: Path) -> str:
    """Return a message if numbers in the class names make their order ambiguous, and else "".

    torchvision sorts the names as text, which puts 10 before 2, whereas people sort by value.
    """

    def numeric_key(name: str) -> list[Any]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]

    if (by_number := sorted(names, key=numeric_key)) == names:
        return ""
    return (
        f"The classes of {path} may be in the order of their numbers ({', '.join(by_number[:3])}, "
        f"...) or in alphabetical order, as in torchvision ({', '.join(names[:3])}, ...). List "
        "them "
        "under `classes`, in the order of the model's outputs."
    )


def _ambiguity_from_accents(
    names: list[str], parts: Mapping[str, tuple[Pictures, NDArray[Any]]], path: Path
) -> str:
    """Return a message if accents in the class names make their order ambiguous, and else "".

    macOS stores an accent apart from its letter, and torchvision sorts the names as stored.
    """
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
    """Return the output index of each class name, whichever form `classes` takes."""
    if not isinstance(classes, Mapping):
        if len(set(classes or ())) != len(classes or ()):
            raise RobustlensError("`classes` names a class twice. Give each its own name.")
        classes = {name: output for output, name in enumerate(classes or ())}
    return {unicodedata.normalize("NFC", str(name)): output for name, output in classes.items()}


def _names(outputs: Mapping[str, int]) -> tuple[str, ...]:
    """Return the name of each output in order. An output without a name is named by its number."""
    names = {output: name for name, output in outputs.items()}
    return tuple(names.get(output, str(output)) for output in range(max(names) + 1))
